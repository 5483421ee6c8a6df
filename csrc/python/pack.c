// Converting arguments into a kernel's parameters. The common cases are decided in py_plan_pack.
#include "python/arguments.h"
#include "python/buffer.h"
#include "python/descriptor.h"
#include "python/plan.h"

static int pack(const py_step *step, py_call *call, PyObject *value, unsigned char *params);

static inline void store(unsigned char *target, uint64_t bits, uint32_t size) {
  if (PL_LIKELY(size == 4)) {
    memcpy(target, &bits, 4);
  } else if (size == 8) {
    memcpy(target, &bits, 8);
  } else if (size == 2) {
    memcpy(target, &bits, 2);
  } else {
    *target = (unsigned char)bits;
  }
}

static int pack_address(const py_step *step, uintptr_t address, unsigned char *target) {
  if (PL_UNLIKELY(address & step->misalignment)) {
    PyErr_Format(PyExc_ValueError, "the address %p is not aligned to %u bytes", (void *)address,
                 step->misalignment + 1);
    return -1;
  }
  memcpy(target, &address, sizeof address);
  return 0;
}

// A pointer to vectors also takes elements that are each one whole vector.
static int check_other_elements(const py_step *step, const py_array *array) {
  PyObject *given = (PyObject *)py_array_descr(array);
  if (!given) return -1;
  PyObject *done =
      step->check != Py_None
          ? PyObject_CallOneArg(step->check, given)
          : PyErr_Format(PyExc_TypeError, "expected an array of %S, got one of %S", step->descr, given);
  Py_DECREF(given);
  Py_XDECREF(done);
  return done ? 0 : -1;
}

static PL_COLD int check_unusual(const py_step *step, const py_array *array) {
  bool same =
      step->dtype == array->dtype &&
      (step->dtype != PL_OTHER ||
       (array->descr && PyArray_EquivTypes((PyArray_Descr *)step->descr, (PyArray_Descr *)array->descr)));
  if (!same && step->dtype != PL_RAW && array->dtype != PL_RAW && check_other_elements(step, array) < 0)
    return -1;
  const char *fault = NULL;
  if (array->readonly && step->writable) {
    fault = "the array is read-only, and the pointer is not const";
  } else if (!array->contiguous && !step->strided) {
    fault =
        "the array is not C-contiguous: copy it, or load the kernel with strided=True if it is told the "
        "strides";
  }
  if (fault) PyErr_SetString(PyExc_ValueError, fault);
  return fault ? -1 : 0;
}

static inline bool plainly_suits(const py_step *step, pl_dtype dtype, bool contiguous, bool readonly) {
  return (step->dtype == dtype ? dtype != PL_OTHER : step->dtype == PL_RAW || dtype == PL_RAW) &&
         (contiguous || step->strided) && !(readonly && step->writable);
}

static inline int pack_array(const py_step *step, const py_array *array, unsigned char *target) {
  if (PL_UNLIKELY(!plainly_suits(step, array->dtype, array->contiguous, array->readonly)) &&
      check_unusual(step, array) < 0)
    return -1;
  // An empty array's address means nothing.
  return pack_address(step, !array->nbytes && array->address & step->misalignment ? 0 : array->address,
                      target);
}

// Code that has no type for a descriptor declares it as bytes or words.
static bool takes_descriptor(const py_step *step) {
  return step->dtype == PL_RAW || (step->dtype >= PL_I8 && step->dtype <= PL_U64);
}

// Gives 0 for a value that is no array, descriptor or None.
static int pack_reference(const py_step *step, py_call *call, PyObject *value, unsigned char *target) {
  if (value == Py_None) return 1;
  if (Py_IS_TYPE(value, py_tensor_map_type) && takes_descriptor(step))
    return py_tensor_map_pack(call, value, target, 8) < 0 ? -1 : 1;
  py_array array;
  int found = Py_IS_TYPE(value, py_tensor_map_type) ? 0 : py_call_read_array(call, value, 0, &array);
  return found > 0 && pack_array(step, &array, target) < 0 ? -1 : found;
}

static PL_DETOUR PL_FLATTEN int pack_pointer(const py_step *step, py_call *call, PyObject *value,
                                             unsigned char *target) {
  int found = pack_reference(step, call, value, target);
  if (found) return found < 0 ? -1 : 0;
  bool word = step->kind == PY_STEP_WORD;
  if (PyBool_Check(value) || PyArray_IsScalar(value, Bool) ? !word : !PyIndex_Check(value)) {
    PyErr_Format(PyExc_TypeError, "expected an array, %s or None, got %s",
                 word ? "an integer" : "an integer address", Py_TYPE(value)->tp_name);
    return -1;
  }
  uint64_t address;
  return py_scalar_integer(value, step->range, &address) < 0 ? -1 : pack_address(step, address, target);
}

static int copy_exactly(const py_step *step, PyObject *value, const void *bytes, Py_ssize_t size,
                        unsigned char *target) {
  if (size != step->size) {
    PyErr_Format(PyExc_TypeError, "expected %u bytes, got %s of %zd", step->size, Py_TYPE(value)->tp_name,
                 size);
    return -1;
  }
  memcpy(target, bytes, size);
  return 0;
}

// Python tells records, ctypes objects and untyped bytes from all else that has bytes.
static int pack_bytes(const py_step *step, PyObject *value, unsigned char *target) {
  if (PyBytes_CheckExact(value))
    return copy_exactly(step, value, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value), target);
  PyObject *bytes =
      py_call_python("pylaunch._values", step->kind == PY_STEP_STRUCT ? "struct_bytes" : "opaque_bytes",
                     "(OIO)", value, step->size, step->check);
  const char *content = bytes ? PyBytes_AsString(bytes) : NULL;
  int result = content ? copy_exactly(step, value, content, PyBytes_GET_SIZE(bytes), target) : -1;
  Py_XDECREF(bytes);
  return result;
}

static int pack_fields(const py_step *step, py_call *call, PyObject *tuple, unsigned char *params) {
  if (PyTuple_GET_SIZE(tuple) != step->field_count) {
    PyErr_Format(PyExc_TypeError, "expected a tuple of %zd items, got %zd", step->field_count,
                 PyTuple_GET_SIZE(tuple));
    return -1;
  }
  for (const py_step *field = step->fields; field < step->fields + step->field_count; field++) {
    if (pack(field, call, PyTuple_GET_ITEM(tuple, field->source), params) < 0)
      return py_blame("field %d (%U)", field->source, field->label);
  }
  return 0;
}

static int pack_untyped(const py_step *step, py_call *call, PyObject *value, unsigned char *params) {
  unsigned char *target = params + step->offset;
  if (Py_IS_TYPE(value, py_tensor_map_type) && step->size == PL_TENSOR_MAP_BYTES)
    return py_tensor_map_pack(call, value, target, step->size);
  if (PyTuple_Check(value) && step->field_count >= 0) return pack_fields(step, call, value, params);
  if (step->kind == PY_STEP_OPAQUE && step->size == 8 && !PyBytes_Check(value) && !PyByteArray_Check(value) &&
      !PyMemoryView_Check(value)) {
    int found = pack_reference(step, call, value, target);
    if (found) return found < 0 ? -1 : 0;
  }
  return pack_bytes(step, value, target);
}

static PL_DETOUR int pack(const py_step *step, py_call *call, PyObject *value, unsigned char *params) {
  unsigned char *target = params + step->offset;
  uint64_t bits = 0;
  switch (step->kind) {
    case PY_STEP_POINTER:
    case PY_STEP_WORD:
      return pack_pointer(step, call, value, target);
    case PY_STEP_INTEGER:
      if (py_scalar_integer(value, step->range, &bits) < 0) return -1;
      store(target, bits, step->size);
      return 0;
    case PY_STEP_FLOAT:
      return py_scalar_convert_as(step->dtype, value, target);
    case PY_STEP_TRUNCATED_BF16:
      if (py_scalar_convert_as(PL_F32, value, &bits) < 0) return -1;
      store(target, bits >> 16, 2);
      return 0;
    default:
      return pack_untyped(step, call, value, params);
  }
}

static inline int pack_argument(const py_plan *plan, const py_step *step, py_call *call,
                                PyObject *const *args, unsigned char *params) {
  unsigned char *target = params + step->offset;
  if (PL_UNLIKELY(step->kind == PY_STEP_SPEC)) {
    return py_tensor_map_spec_pack(call, step->spec, args, plan->arity, step->source, target, step->size);
  }
  PyObject *value = args[step->source];
  int64_t small;
  if (step->kind == PY_STEP_INTEGER) {
    if (PL_LIKELY(py_small_int(value, &small) &&
                  (small < 0 ? small >= step->range.least : (uint64_t)small <= step->range.most))) {
      store(target, (uint64_t)small, step->size);
      return 0;
    }
  } else if (step->kind == PY_STEP_POINTER || step->kind == PY_STEP_WORD) {
    if (call->known && call->known[step->source]) return pack_array(step, call->known[step->source], target);
    py_buffer *buffer = (py_buffer *)value;
    if (PL_LIKELY(Py_IS_TYPE(value, py_buffer_type) && buffer->device == call->device &&
                  !(buffer->address & step->misalignment) &&
                  plainly_suits(step, buffer->dtype, buffer->contiguous, buffer->readonly))) {
      memcpy(target, &buffer->address, 8);
      return py_call_use_buffer(call, buffer);
    }
    return pack_pointer(step, call, value, target);
  } else if (step->dtype == PL_F32 && PyFloat_CheckExact(value)) {
    memcpy(target, &(float){(float)PyFloat_AS_DOUBLE(value)}, 4);
    return 0;
  }
  return pack(step, call, value, params);
}

int py_plan_pack(const py_plan *plan, py_call *call, PyObject *const *args, unsigned char *params) {
  for (const py_step *step = plan->steps, *end = step + plan->count; step < end; step++) {
    if (PL_LIKELY(pack_argument(plan, step, call, args, params) == 0)) continue;
    return step->source < 0 ? py_blame("derived descriptor (%U)", step->label)
                            : py_blame("argument %d (%U)", step->source, step->label);
  }
  return 0;
}
