#include "python/plan.h"

#include "python/descriptor.h"
#include "python/numpy_api.h"

enum { DEEPEST_NESTING = 64 };

static const struct {
  const char *name;
  py_step_kind kind;
  pl_dtype dtype;
  bool negative, top_bit;
} kinds[] = {
    {"pointer", PY_STEP_POINTER, PL_RAW, false, true},
    {"word", PY_STEP_WORD, PL_RAW, true, true},
    {"bool", PY_STEP_INTEGER, PL_BOOL},
    {"signed", PY_STEP_INTEGER, PL_RAW, true, false},
    {"unsigned", PY_STEP_INTEGER, PL_RAW, false, true},
    {"integer", PY_STEP_INTEGER, PL_RAW, true, true},
    {"f16", PY_STEP_FLOAT, PL_F16},
    {"bf16", PY_STEP_FLOAT, PL_BF16},
    {"bf16_truncated", PY_STEP_TRUNCATED_BF16, PL_BF16},
    {"f32", PY_STEP_FLOAT, PL_F32},
    {"f64", PY_STEP_FLOAT, PL_F64},
    {"c64", PY_STEP_FLOAT, PL_C64},
    {"c128", PY_STEP_FLOAT, PL_C128},
    {"struct", PY_STEP_STRUCT},
    {"opaque", PY_STEP_OPAQUE},
};

static void destroy_steps(py_step *steps, Py_ssize_t count) {
  for (Py_ssize_t i = 0; steps && i < count; i++) destroy_steps(steps[i].fields, steps[i].field_count);
  PyMem_Free(steps);
}

static bool has_right_size(const py_step *step) {
  if (step->kind == PY_STEP_SPEC) return step->size == 8 || step->size == PL_TENSOR_MAP_BYTES;
  if (step->kind == PY_STEP_POINTER || step->kind == PY_STEP_WORD) return step->size == 8;
  if (step->dtype != PL_RAW) return step->size == pl_dtypes[step->dtype].size;
  return step->kind != PY_STEP_INTEGER || step->size == 1 || step->size == 2 || step->size == 4 ||
         step->size == 8;
}

static py_usual usual_argument(const py_step *step) {
  if (step->kind == PY_STEP_POINTER || step->kind == PY_STEP_WORD) return PY_USUAL_BUFFER;
  if (step->kind == PY_STEP_INTEGER && step->size >= 4)
    return step->size == 4 ? PY_USUAL_INT32 : PY_USUAL_INT64;
  return step->kind == PY_STEP_FLOAT && step->dtype == PL_F32 ? PY_USUAL_FLOAT : PY_USUAL_NONE;
}

static uint32_t plain_dtypes(pl_dtype dtype) {
  _Static_assert(PL_DTYPE_COUNT <= 32, "each needs a bit");
  return dtype == PL_RAW ? UINT32_MAX : 1u << PL_RAW | (dtype == PL_OTHER ? 0 : 1u << dtype);
}

static py_step *create_steps(const py_plan *plan, PyObject *tuple, Py_ssize_t sources, bool strided,
                             int depth);

static int read_step(const py_plan *plan, PyObject *item, Py_ssize_t sources, bool strided, int depth,
                     py_step *step) {
  const char *name;
  Py_ssize_t offset, size, alignment;
  int writable;
  PyObject *fields;
  if (!PyTuple_Check(item) ||
      !PyArg_ParseTuple(item, "sinnUOnpOOO", &name, &step->source, &offset, &size, &step->label, &step->descr,
                        &alignment, &writable, &fields, &step->check, &step->spec)) {
    if (!PyErr_Occurred()) PyErr_SetString(PyExc_TypeError, "a plan is a tuple of steps");
    return -1;
  }
  size_t at = 0;
  while (at < PL_COUNT(kinds) - 1 && strcmp(kinds[at].name, name) != 0) at++;
  bool has_spec = Py_IS_TYPE(step->spec, py_tensor_map_spec_type);
  step->kind = has_spec ? PY_STEP_SPEC : kinds[at].kind;
  step->dtype = kinds[at].dtype;
  step->offset = (uint32_t)offset;
  step->size = (uint32_t)size;
  if (strcmp(kinds[at].name, name) != 0 || offset < 0 || size < 0 || size > plan->size ||
      offset > plan->size - size || !has_right_size(step) || step->source < -has_spec ||
      step->source >= sources || (has_spec && depth) || alignment < 1 || alignment & (alignment - 1)) {
    PyErr_Format(PyExc_ValueError, "%R does not fit the kernel's parameters", item);
    return -1;
  }
  if (size && size <= 8) step->range = py_range_of(size, kinds[at].negative, kinds[at].top_bit);
  if (step->dtype == PL_BOOL) step->range = (py_range){0, 1};
  if (step->kind == PY_STEP_POINTER && PyArray_DescrCheck(step->descr))
    step->dtype = py_dtype_code((PyArray_Descr *)step->descr);
  step->usual = usual_argument(step);
  step->plain_dtypes = plain_dtypes(step->dtype);
  step->misalignment = (uint32_t)alignment - 1;
  step->writable = writable;
  step->strided = strided;
  step->field_count = PyTuple_Check(fields) ? PyTuple_GET_SIZE(fields) : -1;
  if (step->field_count < 0) return 0;
  step->fields = create_steps(plan, fields, step->field_count, strided, depth + 1);
  return step->fields ? 0 : -1;
}

static py_step *create_steps(const py_plan *plan, PyObject *tuple, Py_ssize_t sources, bool strided,
                             int depth) {
  if (depth > DEEPEST_NESTING)
    return (py_step *)PyErr_Format(PyExc_ValueError, "structs nest deeper than %d", DEEPEST_NESTING);
  Py_ssize_t count = PyTuple_GET_SIZE(tuple);
  py_step *steps = PyMem_Calloc(count + 1, sizeof *steps);
  if (!steps) return (py_step *)PyErr_NoMemory();
  for (Py_ssize_t i = 0; i < count; i++) {
    if (read_step(plan, PyTuple_GET_ITEM(tuple, i), sources, strided, depth, &steps[i]) == 0) continue;
    destroy_steps(steps, count);
    return NULL;
  }
  return steps;
}

py_plan *py_plan_create(PyObject *steps, Py_ssize_t arity, Py_ssize_t size, bool strided) {
  if (size < 0 || size > PL_MAX_PARAM_BYTES) {
    return (py_plan *)PyErr_Format(PyExc_ValueError, "%zd bytes of parameters are above the limit of %d",
                                   size, PL_MAX_PARAM_BYTES);
  }
  py_plan *plan = PyMem_Malloc(sizeof *plan);
  if (!plan) return (py_plan *)PyErr_NoMemory();
  *plan = (py_plan){Py_NewRef(steps), arity, PyTuple_GET_SIZE(steps), (uint32_t)size};
  if ((plan->steps = create_steps(plan, steps, arity, strided, 0))) return plan;
  py_plan_destroy(plan);
  return NULL;
}

void py_plan_destroy(py_plan *plan) {
  destroy_steps(plan->steps, plan->count);
  Py_DECREF(plan->tuple);
  PyMem_Free(plan);
}
