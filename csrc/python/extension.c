#include "python/extension.h"

#include "core/fork.h"

int py_add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
  if (!*type) *type = (PyTypeObject *)PyType_FromSpec(spec);
  return *type ? PyModule_AddType(module, *type) : -1;
}

// Devices belong to the process, so the types do too, and only the main interpreter can have them.
static int execute(PyObject *module) {
  static bool started;
  if (PyInterpreterState_Get() != PyInterpreterState_Main()) {
    PyErr_SetString(PyExc_ImportError, "pylaunch works only in the main interpreter");
    return -1;
  }
  if (!started) {
    py_embed_core();
    if (PY_CORE(pl_fork_watch()) < 0) return -1;
    Py_AtExit(pl_devices_abandon);
    started = true;
  }
#define X(part) \
  if (py_##part##_add(module) < 0) return -1;
  PY_PARTS(X)
#undef X
  return 0;
}

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, execute},
#ifdef Py_mod_gil
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pylaunch._core",
    .m_doc = "The native part of pylaunch.",
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
