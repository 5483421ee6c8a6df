#include "python/torch.h"

#include "python/dlpack.h"
#include "python/foreign.h"

// Once PyTorch has initialised CUDA: its exchange table, or before 2.10 a function of the device's index.
static _Atomic(PyObject *) source;
static _Atomic(const dl_exchange *) exchange;

// A new reference, or NULL with no exception.
static PyObject *look_up(PyObject *dict, PyObject *key) {
#if PY_VERSION_HEX >= 0x030D0000
  PyObject *value;
  if (PyDict_GetItemRef(dict, key, &value) < 0) PyErr_Clear();
  return value;
#else
  return Py_XNewRef(PyDict_GetItemWithError(dict, key));  // a str key among str keys cannot fail
#endif
}

static bool has_initialised_cuda(void) {
#if PY_VERSION_HEX < 0x030C0000
  static uint64_t version_without_torch;
  uint64_t version = ((PyDictObject *)py_names.modules)->ma_version_tag;
  if (PL_LIKELY(version == version_without_torch)) return false;
#endif
  PyObject *cuda = look_up(py_names.modules, py_names.torch_cuda);
#if PY_VERSION_HEX < 0x030C0000
  if (!cuda) version_without_torch = version;
#endif
  if (PL_LIKELY(!cuda)) return false;
  PyObject *flag = PyModule_Check(cuda) ? look_up(PyModule_GetDict(cuda), py_names.initialized) : NULL;
  Py_DECREF(cuda);
  Py_XDECREF(flag);
  return flag == Py_True;
}

static PL_COLD int find_source(void) {
  PyObject *found = py_call_python("pylaunch._torch", "stream_source", "()");
  if (!found) return -1;
  if (PyCapsule_IsValid(found, DL_EXCHANGE_CAPSULE))
    pl_store(exchange, PyCapsule_GetPointer(found, DL_EXCHANGE_CAPSULE));
  pl_store(source, found);
  return 0;
}

int py_torch_current_stream(pl_device *device, uintptr_t *handle) {
  *handle = 0;
  if (device->is_host || pl_load(device->lost)) return 0;
  if (!pl_load(source)) {
    if (!has_initialised_cuda()) return 0;
    if (find_source() < 0) return -1;
  }
  const dl_exchange *table = pl_load(exchange);
  if (PL_LIKELY(table)) return table->current_stream(DL_CUDA, device->index, (void **)handle) ? -1 : 0;
  PyObject *number = PyObject_CallFunction(pl_load(source), "i", device->index);
  if (number) *handle = PyLong_AsSize_t(number);
  Py_XDECREF(number);
  return PyErr_Occurred() ? -1 : 0;
}

int py_torch_current_device(int *index) {
  static _Atomic(PyObject *) get_device;
  *index = -1;
  if (PL_UNLIKELY(!pl_load(get_device))) {
    if (!has_initialised_cuda()) return 0;
    PyObject *found = py_import("torch._C", "_cuda_getDevice");
    if (!found) return -1;
    pl_store(get_device, found);
  }
  PyObject *number = PyObject_CallNoArgs(pl_load(get_device));
  if (number) *index = (int)PyLong_AsLong(number);
  Py_XDECREF(number);
  return PyErr_Occurred() ? -1 : 0;
}
