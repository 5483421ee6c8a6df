#include "core/event.h"

#include "python/arguments.h"
#include "python/extension.h"
#include "python/stream.h"

typedef struct {
  PyObject_HEAD
  pl_event event;
} py_event;

static PyTypeObject *event_type;

PyObject *py_stream_record(PyObject *stream, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
  static const py_signature signature = {"record", 0, 1, {"timing"}};
  PyObject *value = NULL;
  bool timing = false;
  py_call call;
  if (py_parse(&signature, args, count, keywords, &value) < 0 || py_read_flag(value, &timing) < 0 ||
      py_call_begin(&call, NULL, stream) < 0) {
    return NULL;
  }
  py_event *self = (py_event *)event_type->tp_alloc(event_type, 0);
  if (self && PY_CORE(pl_event_record(&self->event, call.stream, timing)) < 0) Py_CLEAR(self);
  py_call_end(&call);
  return (PyObject *)self;
}

static void dealloc(py_event *self) {
  if (self->event.stream) PY_CORE_VOID(pl_event_destroy(&self->event));
  py_free_instance(self);
  py_collect();
}

static int wait_for_stream(py_call *call, PyObject *stream) {
  if (stream == Py_None) {
    PyErr_SetString(PyExc_TypeError, "wait() needs an Event or a stream, not None");
    return -1;
  }
  py_call other;
  // A default handle means the waiting stream's device, whatever is current.
  bool is_default = PyLong_Check(stream) && PyObject_Not(stream) == 1;
  if (py_call_begin(&other, is_default ? call->device : NULL, stream) < 0) return -1;
  int result = PY_CORE(pl_stream_wait_stream(call->stream, other.stream));
  py_call_end(&other);
  return result;
}

PyObject *py_stream_wait(PyObject *stream, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
  static const py_signature signature = {"wait", 1, 1, {"event_or_stream"}};
  PyObject *other = NULL;
  py_call call;
  if (py_parse(&signature, args, count, keywords, &other) < 0 || py_call_begin(&call, NULL, stream) < 0)
    return NULL;
  int result = Py_IS_TYPE(other, event_type)
                   ? PY_CORE(pl_stream_wait_event(call.stream, &((py_event *)other)->event))
                   : wait_for_stream(&call, other);
  return py_call_end_with_none(&call, result);
}

static PyObject *synchronize(py_event *self, PyObject *unused) {
  int result = PY_CORE(pl_event_synchronize(&self->event, NULL));
  py_collect();
  return result < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *query(py_event *self, PyObject *unused) {
  bool done;
  int result = PY_CORE(pl_event_synchronize(&self->event, &done));
  py_collect();
  return result < 0 ? NULL : PyBool_FromLong(done);
}

static PyObject *elapsed_ms(py_event *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
  static const py_signature signature = {"elapsed_ms", 1, 1, {"end"}};
  PyObject *end = NULL;
  if (py_parse(&signature, args, count, keywords, &end) < 0) return NULL;
  if (!Py_IS_TYPE(end, event_type))
    return PyErr_Format(PyExc_TypeError, "end must be an Event, not %s", Py_TYPE(end)->tp_name);
  double ms;
  int result = PY_CORE(pl_event_elapsed(&self->event, &((py_event *)end)->event, &ms));
  py_collect();
  return result < 0 ? NULL : PyFloat_FromDouble(ms);
}

static PyObject *repr(py_event *self) {
  return PyUnicode_FromFormat("<Event on %s>", self->event.stream->device->label);
}

static PyMethodDef methods[] = {
    {"synchronize", PY_FUNCTION(synchronize), METH_NOARGS,
     "synchronize($self, /)\n--\n\nWait for the work before it."},
    {"query", PY_FUNCTION(query), METH_NOARGS, "query($self, /)\n--\n\nWhether the work before it is done."},
    {"elapsed_ms", PY_FUNCTION(elapsed_ms), PY_KEYWORDS,
     "elapsed_ms($self, /, end)\n--\n\nWait for both, and give the time between them."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc, "A point in a stream, from `stream.record()`."},
    {Py_tp_dealloc, dealloc},
    {Py_tp_repr, repr},
    {Py_tp_methods, methods},
    {0},
};

int py_event_add(PyObject *module) {
  static PyType_Spec spec = {"pylaunch.Event", sizeof(py_event), 0, PY_OPAQUE_TYPE, slots};
  return py_add_type(module, &spec, &event_type);
}
