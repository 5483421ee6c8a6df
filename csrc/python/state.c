// The way into `core` and back: the GIL, signals, errors, and releasing what it has finished with.
#include "python/state.h"

#include <stdarg.h>

#include "python/extension.h"

void py_enter_core(void) { pl_this_thread()->inside = true; }

pl_status py_leave_core(pl_status status) {
  PyThreadState *detached = pl_this_thread()->detached;
  pl_this_thread()->inside = false;
  if (detached) {
    pl_this_thread()->detached = NULL;
    PyEval_RestoreThread(detached);
  }
  return status;
}

static void *detach(void) { return PyEval_SaveThread(); }

static bool run_signal_handlers(void) {
  py_leave_core(PL_OK);
  bool raised = PyErr_CheckSignals() < 0;
  py_enter_core();
  return raised;
}

void py_embed_core(void) { pl_interpreter = (pl_embedder){detach, run_signal_handlers}; }

PL_DETOUR void py_collect_now(void) {
  while (atomic_exchange(&pl_garbage_pending, false)) {
    PY_CORE_VOID(pl_garbage_dispose());
    for (pl_owners *owners = pl_owners_take_dropped(), *next; owners; owners = next) {
      next = owners->next;
      for (uint32_t i = 0; i < owners->count; i++) Py_DECREF((PyObject *)owners->items[i]);
      free(owners);
    }
  }
}

int py_raise(pl_status status) {
  static const char *const classes[] = {
      [PL_NO_MEMORY] = "OutOfMemoryError",
      [PL_UNSUPPORTED] = "UnsupportedError",
      [PL_BAD_CODE] = "CompileError",
      [PL_DEVICE_ERROR] = "CudaError",
      [PL_FAILED] = "Error",
  };
  if (status == PL_INTERRUPTED) return -1;
  pl_error error = *pl_last_error();  // the Python code below may fail in `core` too
  PyObject *message = PyUnicode_DecodeUTF8(error.message, (Py_ssize_t)strlen(error.message), "replace");
  if (!message) return -1;
  if (status == PL_INVALID || status == PL_NOT_FOUND) {
    PyErr_SetObject(status == PL_INVALID ? PyExc_ValueError : PyExc_KeyError, message);
  } else {
    PyObject *exception =
        py_call_python("pylaunch._errors", classes[status], status == PL_DEVICE_ERROR ? "(OisO)" : "(O)",
                       message, error.code, error.name, error.fatal ? Py_True : Py_False);
    if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
  }
  Py_DECREF(message);
  return -1;
}

int py_blame(const char *format, ...) {
  PyObject *type, *exception, *traceback;
  PyErr_Fetch(&type, &exception, &traceback);
  if (type == PyExc_TypeError || type == PyExc_ValueError || type == PyExc_OverflowError) {
    PyErr_NormalizeException(&type, &exception, &traceback);
    va_list arguments;
    va_start(arguments, format);
    PyObject *place = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    PyObject *args = place ? Py_BuildValue("(N)", PyUnicode_FromFormat("%U: %S", place, exception)) : NULL;
    if (!args || PyObject_SetAttrString(exception, "args", args) < 0) PyErr_Clear();
    Py_XDECREF(place);
    Py_XDECREF(args);
  }
  PyErr_Restore(type, exception, traceback);
  return -1;
}

PyObject *py_import(const char *module, const char *name) {
  // Looking first is cheaper, and still works while the interpreter shuts down.
  PyObject *key = PyUnicode_FromString(module);
  PyObject *imported = key ? PyImport_GetModule(key) : NULL;
  if (key && !imported && !PyErr_Occurred()) imported = PyImport_Import(key);
  PyObject *attribute = imported ? PyObject_GetAttrString(imported, name) : NULL;
  Py_XDECREF(key);
  Py_XDECREF(imported);
  return attribute;
}

PyObject *py_call_python(const char *module, const char *name, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  PyObject *args = Py_VaBuildValue(format, arguments);
  va_end(arguments);
  PyObject *function = args ? py_import(module, name) : NULL;
  PyObject *result = function ? PyObject_Call(function, args, NULL) : NULL;
  Py_XDECREF(args);
  Py_XDECREF(function);
  return result;
}
