#include "python/stream.h"

#include "core/batch.h"
#include "core/capture.h"
#include "python/arguments.h"
#include "python/context.h"
#include "python/device.h"
#include "python/extension.h"
#include "python/foreign.h"
#include "python/torch.h"

PyTypeObject *py_stream_type;

PyObject *py_stream_wrap(pl_stream *stream) {
  py_stream *self = (py_stream *)py_stream_type->tp_alloc(py_stream_type, 0);
  if (!self) {
    PY_CORE_VOID(pl_stream_release(stream));
    return NULL;
  }
  atomic_fetch_add(&stream->wrappers, 1);
  self->stream = stream;
  self->device = stream->device;
  return (PyObject *)self;
}

static PyObject *stream_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  PyObject *which = NULL;
  int priority = 0;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "|O$i:Stream", (char *[]){"device", "priority", NULL},
                                   &which, &priority)) {
    return NULL;
  }
  pl_device *device = py_device_from(which);
  pl_stream *stream;
  if (!device || PY_CORE(pl_stream_create(device, priority, &stream)) < 0) return NULL;
  py_stream *self = (py_stream *)py_stream_wrap(stream);
  if (self) self->creator = true;
  return (PyObject *)self;
}

static void let_go(pl_stream *stream, bool creator) {
  bool lent = pl_load(stream->owner) && !pl_load(stream->durable);
  // We keep the lender alive, so it must be possible to learn when that can stop.
  if (lent) pl_stream_mark(stream, pl_load(stream->submitted));
  if (creator) pl_store(stream->abandoned, true);
  // Another library's stream may be wrapped again at once, and would want its graphs.
  if (creator && pl_load(stream->durable)) pl_batch_trim(stream);
  atomic_fetch_sub(&stream->wrappers, 1);
  pl_stream_release(stream);
}

void py_stream_let_go(py_stream *self) {
  PY_CORE_VOID(let_go(self->stream, self->creator));
  py_collect();
}

static void dealloc(py_stream *self) {
  if (self->weak_references) PyObject_ClearWeakRefs((PyObject *)self);
  if (py_pins_close(&self->pins)) py_stream_let_go(self);
  py_free_instance(self);
}

static PyObject *close_stream(py_stream *self, PyObject *unused) {
  // Everything that has no other stream relies on this one.
  if ((PyObject *)self == py_device_default_stream(self->device)) Py_RETURN_NONE;
  if (py_pins_close(&self->pins)) py_stream_let_go(self);
  return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static pl_status borrow(pl_device *device, uintptr_t handle, void **owner, pl_stream **stream) {
  PL_TRY(pl_stream_borrow(device, handle, stream));
  pl_status status = *owner ? pl_stream_keep_owner(*stream, owner) : PL_OK;
  if (status) pl_stream_release(*stream);
  return status;
}

PL_DETOUR pl_stream *py_stream_borrow(pl_device *device, uintptr_t handle, PyObject *owner) {
  void *kept = handle > 2 ? Py_XNewRef(owner) : NULL;  // the default streams belong to nobody
  pl_stream *stream;
  int result = PY_CORE(borrow(device, handle, &kept, &stream));
  Py_XDECREF((PyObject *)kept);
  return result < 0 ? NULL : stream;
}

static PL_DETOUR PyObject *wrap_handle(pl_device *device, uintptr_t handle, PyObject *owner) {
  pl_stream *stream = py_stream_borrow(device, handle, owner);
  return stream ? py_stream_wrap(stream) : NULL;
}

static PyObject *ask_for_handle(PyObject *stream) {
  PyObject *method = PyObject_GetAttr(stream, py_names.cuda_stream);
  if (!method && PyErr_ExceptionMatches(PyExc_AttributeError)) {
    PyErr_Format(PyExc_TypeError,
                 "a stream is a Stream, a raw handle or an object with __cuda_stream__, not %s",
                 Py_TYPE(stream)->tp_name);
  }
  // The protocol's first draft had an attribute.
  PyObject *answer = method && PyCallable_Check(method) ? PyObject_CallNoArgs(method) : Py_XNewRef(method);
  Py_XDECREF(method);
  if (!answer) return NULL;
  int64_t version;
  bool valid = PyTuple_Check(answer) && PyTuple_GET_SIZE(answer) == 2 &&
               py_small_int(PyTuple_GET_ITEM(answer, 0), &version) && version == 0;
  PyObject *handle =
      valid ? Py_NewRef(PyTuple_GET_ITEM(answer, 1))
            : PyErr_Format(PyExc_TypeError, "__cuda_stream__ gave %R, and not (0, handle)", answer);
  Py_DECREF(answer);
  return handle;
}

// A raw handle, or an object with __cuda_stream__. The handle tells its device, unless it is a default one.
static PL_DETOUR PyObject *wrap_foreign(PyObject *value, pl_device *device) {
  bool raw = PyIndex_Check(value) && !PyBool_Check(value);
  PyObject *number = raw ? Py_NewRef(value) : ask_for_handle(value);
  int64_t handle;
  int result = number ? py_read_integer(number, "a stream's handle", 0, INT64_MAX, &handle) : -1;
  Py_XDECREF(number);
  if (result < 0 || (!device && !(device = py_current_device()))) return NULL;
  return wrap_handle(device, handle, raw ? NULL : value);
}

PyObject *py_stream_current(pl_device *device, const void **library) {
  *library = NULL;
  if (!device && !(device = py_current_device())) return NULL;
  PyObject *innermost = py_context_stream(device);
  if (innermost) return Py_NewRef(innermost);
  uintptr_t handle;
  if (py_torch_current_stream(device, &handle, library) < 0) return NULL;
  return handle ? wrap_handle(device, handle, NULL) : Py_XNewRef(py_device_default_stream(device));
}

PyObject *py_stream_from(PyObject *value, pl_device *device) {
  const void *library;
  if (!py_is_given(value)) return py_stream_current(device, &library);
  PyObject *stream = Py_IS_TYPE(value, py_stream_type) ? Py_NewRef(value) : wrap_foreign(value, device);
  if (!stream || !device || ((py_stream *)stream)->device == device) return stream;
  PyErr_Format(PyExc_ValueError, "the stream is on %s, not on %s", ((py_stream *)stream)->device->label,
               device->label);
  Py_DECREF(stream);
  return NULL;
}

static PyObject *wrap(PyObject *type, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
  static const py_signature signature = {"wrap", 1, 2, {"x", "device", "own"}};
  PyObject *values[3] = {0};
  bool own = false;
  if (py_parse(&signature, args, count, keywords, values) < 0 || py_read_flag(values[2], &own) < 0)
    return NULL;
  if (values[0] == Py_None)
    return PyErr_Format(PyExc_TypeError, "wrap() needs a handle or a stream, not None");
  pl_device *device = py_is_given(values[1]) ? py_device_from(values[1]) : NULL;
  py_call call;
  if ((py_is_given(values[1]) && !device) || py_call_begin(&call, device, values[0]) < 0) return NULL;
  py_stream *self = NULL;
  if (own && pl_load(call.stream->owner)) {
    PyErr_SetString(PyExc_ValueError, "own=True is for a raw handle: this stream belongs to its object");
  } else if (!own || PY_CORE(pl_stream_take_ownership(call.stream)) == 0) {
    pl_stream_retain(call.stream);
    self = (py_stream *)py_stream_wrap(call.stream);
  }
  if (self) self->creator = own || (!pl_load(call.stream->durable) && pl_load(call.stream->owner));
  py_call_end(&call);
  return (PyObject *)self;
}

static PyObject *synchronize(PyObject *self, PyObject *unused) {
  py_call call;
  if (py_call_begin(&call, NULL, self) < 0) return NULL;
  return py_call_end_with_none(&call, PY_CORE(pl_stream_synchronize(call.stream, NULL)));
}

// Answers a question that `core` has to be asked.
static PyObject *ask(PyObject *self, pl_status (*question)(pl_stream *, bool *)) {
  py_call call;
  if (py_call_begin(&call, NULL, self) < 0) return NULL;
  bool answer;
  int result = PY_CORE(question(call.stream, &answer));
  py_call_end(&call);
  return result < 0 ? NULL : PyBool_FromLong(answer);
}

static PyObject *query(PyObject *self, PyObject *unused) { return ask(self, pl_stream_synchronize); }
static PyObject *get_capturing(PyObject *self, void *unused) { return ask(self, pl_stream_is_capturing); }

static PyObject *get_handle(py_stream *self, void *unused) {
  if (!py_pins_take(&self->pins)) return py_fail_closed("stream"), NULL;
  uintptr_t handle = pl_stream_expose(self->stream);
  py_stream_unpin(self);
  return PyLong_FromSize_t(handle);
}

static PyObject *cuda_stream(py_stream *self, PyObject *unused) {
  return Py_BuildValue("(iN)", 0, get_handle(self, NULL));
}
static PyObject *get_device(py_stream *self, void *unused) {
  return Py_XNewRef(py_device_object(self->device));
}

static PyObject *enter(py_stream *self, PyObject *unused) {
  if (py_pins_closed(&self->pins)) return py_fail_closed("stream"), NULL;
  return py_context_push((PyObject *)self, self->device, (PyObject *)self, false) < 0 ? NULL
                                                                                      : Py_NewRef(self);
}

static PyObject *leave(PyObject *self, PyObject *const *args, Py_ssize_t count) {
  py_context_pop(self);
  Py_RETURN_NONE;
}

static PyObject *compare(py_stream *self, PyObject *other, int operation) {
  if (!Py_IS_TYPE(other, py_stream_type) || (operation != Py_EQ && operation != Py_NE))
    Py_RETURN_NOTIMPLEMENTED;
  py_stream *that = (py_stream *)other;
  bool same = self == that ||
              (self->stream == that->stream && !py_pins_closed(&self->pins) && !py_pins_closed(&that->pins));
  return PyBool_FromLong(same == (operation == Py_EQ));
}

static Py_hash_t hash(py_stream *self) { return (Py_hash_t)((uintptr_t)self->stream >> 4); }

static PyObject *repr(py_stream *self) {
  if (!py_pins_take(&self->pins)) return PyUnicode_FromFormat("<Stream on %s, closed>", self->device->label);
  PyObject *text = self->stream == self->device->default_stream
                       ? PyUnicode_FromFormat("<Stream on %s, the default>", self->device->label)
                       : PyUnicode_FromFormat("<Stream %p on %s>", self->stream->handle, self->device->label);
  py_stream_unpin(self);
  return text;
}

static PyMethodDef methods[] = {
    {"wrap", PY_FUNCTION(wrap), PY_KEYWORDS | METH_CLASS,
     "wrap($type, /, x, device=None, *, own=False)\n--\n\nA Stream over a raw handle or a __cuda_stream__ "
     "object."},
    {"synchronize", synchronize, METH_NOARGS,
     "synchronize($self, /)\n--\n\nWait for the work queued so far."},
    {"query", query, METH_NOARGS, "query($self, /)\n--\n\nWhether all queued work is done."},
    {"record", PY_FUNCTION(py_stream_record), PY_KEYWORDS,
     "record($self, /, timing=False)\n--\n\nAn Event after the work queued so far."},
    {"wait", PY_FUNCTION(py_stream_wait), PY_KEYWORDS,
     "wait($self, /, event_or_stream)\n--\n\nMake later work wait, on the device."},
    {"write", PY_FUNCTION(py_stream_write), PY_KEYWORDS,
     "write($self, /, buffer, source, *, offset=0, blocking=True)\n--\n\nCopy host data into a buffer."},
    {"read", PY_FUNCTION(py_stream_read), PY_KEYWORDS,
     "read($self, /, buffer, out, *, offset=0, blocking=True)\n--\n\nCopy from a buffer into host memory."},
    {"copy", PY_FUNCTION(py_stream_copy), PY_KEYWORDS,
     "copy($self, /, dst, src)\n--\n\nCopy between buffers of equal size."},
    {"fill", PY_FUNCTION(py_stream_fill), PY_KEYWORDS,
     "fill($self, /, buffer, value)\n--\n\nSet every element."},
    {"enqueue", PY_FUNCTION(py_stream_enqueue), PY_KEYWORDS,
     "enqueue($self, /, kernel, grid, block, params, *, shared=0, keep=())\n--\n\nLaunch with bytes that the "
     "caller packed."},
    {"batch", py_stream_batch, METH_NOARGS,
     "batch($self, /)\n--\n\nA block in which launches are submitted in groups."},
    {"capture", py_stream_capture, METH_NOARGS,
     "capture($self, /)\n--\n\nA block whose work is recorded for replay."},
    {"close", PY_FUNCTION(close_stream), METH_NOARGS,
     "close($self, /)\n--\n\nLet go of the stream. Queued work still runs."},
    {"__cuda_stream__", PY_FUNCTION(cuda_stream), METH_NOARGS},
    {"__enter__", PY_FUNCTION(enter), METH_NOARGS},
    {"__exit__", PY_FUNCTION(leave), METH_FASTCALL},
    {0},
};

static PyGetSetDef properties[] = {
    {"handle", (getter)get_handle},
    {"device", (getter)get_device},
    {"_capturing", get_capturing},
    {0},
};

static PyMemberDef members[] = {
    {"__weaklistoffset__", T_PYSSIZET, offsetof(py_stream, weak_references), READONLY},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc,
     "Stream(device=None, *, priority=0)\n--\n\nAn ordered, asynchronous queue of work on one device."},
    {Py_tp_new, stream_new},
    {Py_tp_dealloc, dealloc},
    {Py_tp_repr, repr},
    {Py_tp_richcompare, compare},
    {Py_tp_hash, hash},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {Py_tp_members, members},
    {0},
};

int py_stream_add(PyObject *module) {
  static PyType_Spec spec = {"pylaunch.Stream", sizeof(py_stream), 0, PY_FINAL_TYPE, slots};
  return py_add_type(module, &spec, &py_stream_type);
}
