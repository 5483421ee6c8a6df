// What the files of the extension share: its types, and the way into `core` and back.
#ifndef PY_STATE_H
#define PY_STATE_H

#include "python/compat.h"  // first, as Python.h must be

#include "core/device.h"
#include "core/garbage.h"

// Enters `core`, which may give up the GIL, and comes back with it. Gives the pl_status of `call`.
#define PY_CORE_STATUS(call) (py_enter_core(), py_leave_core(call))
// The same, giving 0, or -1 with the exception set.
#define PY_CORE(call) py_check(PY_CORE_STATUS(call))
// The same for a call that returns nothing.
#define PY_CORE_VOID(call) (py_enter_core(), (call), (void)py_leave_core(PL_OK))

void py_enter_core(void);
pl_status py_leave_core(pl_status status);

// Raises the thread's last error, and gives -1.
PL_COLD int py_raise(pl_status status);
static inline int py_check(pl_status status) { return PL_LIKELY(status == PL_OK) ? 0 : py_raise(status); }
// Puts "<text>: " before the message of a pending TypeError, ValueError or OverflowError. Gives -1.
PL_COLD int py_blame(const char *format, ...);

// Releases what `core` has finished with. It can run any Python code.
void py_collect_now(void);
static inline void py_collect(void) {
  if (PL_UNLIKELY(pl_load(pl_garbage_pending))) py_collect_now();
}

// Makes a heap type, adds it to the module and keeps it in `*type` for good. Each file that defines
// types or functions has one `int py_<file>_add(PyObject *module)`, listed in extension.h.
int py_add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type);
// A new reference to an attribute of one of the package's Python modules, imported on demand.
PyObject *py_import(const char *module, const char *name);
// Calls such a function with arguments as Py_BuildValue spells a tuple.
PyObject *py_call_python(const char *module, const char *name, const char *format, ...);

#define PY_FINAL_TYPE (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE)
#define PY_OPAQUE_TYPE (PY_FINAL_TYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION)
#define PY_FUNCTION(function) ((PyCFunction)(void (*)(void))(function))
#define PY_KEYWORDS (METH_FASTCALL | METH_KEYWORDS)

// The last step of a heap type's deallocator.
static inline void py_free_instance(void *self) {
  PyTypeObject *type = Py_TYPE((PyObject *)self);
  type->tp_free(self);
  Py_DECREF(type);
}

// Any array as a DeviceBuffer of its own, which closing the original does not close.
PyObject *py_buffer_from(PyObject *array);
// What `device=` takes; NULL and None are the current device.
pl_device *py_device_from(PyObject *which);

#endif
