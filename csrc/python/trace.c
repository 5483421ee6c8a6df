// The pytest plugin's way to the names of the latest kernels.
#include "python/extension.h"

#include "core/trace.h"

static PyObject *trace_launches(PyObject *module, PyObject *args) {
  PyObject *which;
  Py_buffer memory;
  if (!PyArg_ParseTuple(args, "Ow*:trace_launches", &which, &memory)) return NULL;
  pl_device *device = py_device_from(which);
  if (device && (memory.len != sizeof(pl_trace) || (uintptr_t)memory.buf % _Alignof(pl_trace))) {
    PyErr_Format(PyExc_ValueError, "a trace takes %zu aligned bytes", sizeof(pl_trace));
    device = NULL;
  }
  if (!device) {
    PyBuffer_Release(&memory);
    return NULL;
  }
  // The memory is never released: a launch on another thread may be writing to it at any time.
  if (py_check(pl_trace_start(device, memory.buf)) < 0) return NULL;
  Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"trace_launches", trace_launches, METH_VARARGS, "Notes the names of a device's launches in memory."},
    {NULL},
};

int py_trace_add(PyObject *module) { return PyModule_AddFunctions(module, functions); }
