// Device, and the list of them.
#include "python/objects/device.h"
#include "backends/cuda/backend.h"
#include "backends/host/backend.h"
#include "python/objects/call.h"
#include "python/objects/context.h"
#include "python/objects/current.h"
#include "python/objects/pool.h"
#include "python/objects/types.h"
#include "python/support/arguments.h"
#include "python/support/hooks.h"
#include "runtime/ops/synchronize.h"

static PyObject *device_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  PyObject *which = NULL;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O:Device", (char *[]){"which", NULL}, &which))
    return NULL;
  pl_device *device = py_device_from(which);
  return device ? Py_XNewRef(py_device_object(device)) : NULL;
}

static PyObject *synchronize(py_device *self, PyObject *unused) {
  py_call call;
  py_stream *current = (py_stream *)py_context_stream(self->device);
  bool closed = current && py_leases_closed(&current->leases);
  if (py_call_begin(&call, self->device, closed ? self->default_stream : NULL) < 0) return NULL;
  int result = PY_RUN(pl_device_synchronize(call.stream));
  return py_call_end_with_none(&call, result);
}

static PyObject *enter(py_device *self, PyObject *unused) {
  return py_context_push(PY_WITH_DEVICE, (PyObject *)self, self->device, NULL) < 0 ? NULL : Py_NewRef(self);
}

static PyObject *leave(PyObject *self, PyObject *const *args, Py_ssize_t count) {
  py_context_pop(self);
  Py_RETURN_NONE;
}

static PyObject *reduce(py_device *self, PyObject *unused) {
  return Py_BuildValue("O(s)", py_device_type, self->device->label);
}

static PyObject *attribute(py_device *self, PyObject *number) {
  int64_t index;
  int value;
  if (py_read_integer(number, "attribute", 0, INT32_MAX, &index) < 0) return NULL;
  return PY_RUN(pl_cuda_attribute(self->device, (int)index, &value)) < 0 ? NULL : PyLong_FromLong(value);
}

static PyObject *repr(py_device *self) { return PyUnicode_FromFormat("Device('%s')", self->device->label); }
static PyObject *str(py_device *self) { return PyUnicode_FromString(self->device->label); }
static PyObject *get_kind(py_device *self, void *unused) {
  return PyUnicode_FromString(self->device->backend->kind);
}
static PyObject *get_index(py_device *self, void *unused) { return PyLong_FromLong(self->device->index); }
static PyObject *get_name(py_device *self, void *unused) {
  return PyUnicode_FromFormat("%s", self->device->name);
}
static PyObject *get_default_stream(py_device *self, void *unused) { return Py_NewRef(self->default_stream); }

static PyObject *get_capability(py_device *self, void *unused) {
  return Py_BuildValue("(ii)", self->device->capability[0], self->device->capability[1]);
}

static PyObject *get_properties(py_device *self, void *unused) {
  return py_call_hook(PY_HOOK_properties, "(O)", self);
}

static PyObject *get_limits(py_device *self, void *unused) {
  const pl_limits *limits = &self->device->limits;
  return Py_BuildValue("((III)(III)III)", limits->grid[0], limits->grid[1], limits->grid[2], limits->block[0],
                       limits->block[1], limits->block[2], limits->threads, limits->shared,
                       limits->multiprocessors);
}

static PyObject *get_instantiating_ns(py_device *self, void *unused) {
  return PyLong_FromUnsignedLongLong(pl_load(self->device->instantiating_ns));
}

static PyObject *get_quotas(py_device *self, void *unused) {
  return py_call_hook(PY_HOOK_Limits, "(O)", self);
}

static PyObject *quota(py_device *self, PyObject *args) {
  int which;
  Py_ssize_t given = -1;
  if (!PyArg_ParseTuple(args, "i|n", &which, &given)) return NULL;
  if (which < 0 || which >= PL_QUOTA_COUNT)
    return PyErr_Format(PyExc_ValueError, "there is no quota %d", which);
  size_t size = (size_t)given;
  pl_device *device = self->device;
  return PY_RUN(device->backend->device_quota(device, (pl_quota)which, &size, given >= 0)) < 0
             ? NULL
             : PyLong_FromSize_t(size);
}

static PyObject *get_pool(py_device *self, void *unused) {
  PyObject *pool;
  py_device_pool(self->device, &pool);
  return pool;
}

static int set_pool(py_device *self, PyObject *pool, void *unused) {
  if (py_pool_check(pool ? pool : Py_None, self->device) < 0) return -1;
  PyObject *previous;
  Py_BEGIN_CRITICAL_SECTION(self);
  previous = self->pool;
  self->pool = Py_NewRef(pool);
  Py_END_CRITICAL_SECTION();
  Py_DECREF(previous);
  return 0;
}

static PyObject *list_devices(PyObject *module, PyObject *unused) {
  const pl_cuda_info *info;
  if (PY_RUN(pl_cuda_discover(&info)) < 0) return NULL;
  PyObject *devices = PyList_New(0);
  for (int i = 0; devices && i <= info->device_count; i++) {
    pl_device *device;
    int result = PY_RUN(i < info->device_count ? pl_cuda_device(i, &device) : pl_host_device(&device));
    PyObject *object = result < 0 ? NULL : py_device_object(device);
    if (!object || PyList_Append(devices, object) < 0) Py_CLEAR(devices);
  }
  return devices;
}

static PyObject *driver_info(PyObject *module, PyObject *unused) {
  const pl_cuda_info *info;
  if (PY_RUN(pl_cuda_discover(&info)) < 0) return NULL;
  PyObject *path = info->path ? PyUnicode_DecodeFSDefault(info->path) : Py_NewRef(Py_None);
  PyObject *absent = info->absent ? PyUnicode_DecodeFSDefault(info->absent) : Py_NewRef(Py_None);
  return Py_BuildValue("(iNiN)", info->version, path, info->device_count, absent);
}

static PyMethodDef methods[] = {
    {"synchronize", PY_FUNCTION(synchronize), METH_NOARGS,
     "synchronize($self, /)\n--\n\nWait for all work on the device."},
    {"__enter__", PY_FUNCTION(enter), METH_NOARGS},
    {"__exit__", PY_FUNCTION(leave), METH_FASTCALL},
    {"__reduce__", PY_FUNCTION(reduce), METH_NOARGS},
    {"_attribute", PY_FUNCTION(attribute), METH_O},
    {"_quota", PY_FUNCTION(quota), METH_VARARGS},
    {0},
};

static PyGetSetDef properties[] = {
    {"kind", (getter)get_kind},
    {"index", (getter)get_index},
    {"name", (getter)get_name},
    {"compute_capability", (getter)get_capability},
    {"properties", (getter)get_properties},
    {"limits", (getter)get_quotas},
    {"default_stream", (getter)get_default_stream},
    {"pool", (getter)get_pool, (setter)set_pool},
    {"_limits", (getter)get_limits},
    {"_instantiating_ns", (getter)get_instantiating_ns},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc,
     "Device(which=None)\n--\n\nA GPU (\"cuda:0\" or 0), the CPU (\"host\") or a simulated GPU (\"sim\"); "
     "None is the current one."},
    {Py_tp_new, device_new},
    {Py_tp_repr, repr},
    {Py_tp_str, str},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {0},
};

int py_device_add(PyObject *module) {
  static PyType_Spec spec = {"pylaunch.Device", sizeof(py_device), 0, PY_FINAL_TYPE, slots};
  static PyMethodDef functions[] = {
      {"devices", list_devices, METH_NOARGS,
       "devices($module, /)\n--\n\nEvery GPU, and then the host device."},
      {"follow_torch_device", PY_FUNCTION(py_follow_torch_device), METH_VARARGS | METH_KEYWORDS,
       "follow_torch_device($module, /, enabled=True)\n--\n\nMake PyTorch's current GPU the current device."},
      {"driver_info", driver_info, METH_NOARGS},
      {0},
  };
  return py_add_type(module, &spec, &py_device_type) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
