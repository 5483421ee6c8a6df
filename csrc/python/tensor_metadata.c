// A TensorMapSpec from and to a compiler's metadata, whose lists are innermost first: docs/tma.md.
#include "python/tensor_format.h"
#include "python/tensor_spec.h"

static const char FOLDED_KEY[] = "ids_of_folded_args";

// A new reference to an item or attribute. A missing one is an error, or None if it is optional.
static PyObject *look_up(PyObject *metadata, const char *key, bool optional) {
  bool is_mapping = PyMapping_Check(metadata) && PyObject_HasAttrString(metadata, "keys");
  PyObject *value =
      is_mapping ? PyMapping_GetItemString(metadata, key) : PyObject_GetAttrString(metadata, key);
  if (value || !PyErr_ExceptionMatches(is_mapping ? PyExc_KeyError : PyExc_AttributeError)) return value;
  PyErr_Clear();
  if (optional) Py_RETURN_NONE;
  return PyErr_Format(PyExc_ValueError, "the TMA metadata (a %.100s) has no '%s'", Py_TYPE(metadata)->tp_name,
                      key);
}

static int read_number(PyObject *metadata, const char *key, int64_t min, int64_t max, int64_t *result) {
  PyObject *value = look_up(metadata, key, false);
  int status = value ? py_read_integer(value, key, min, max, result) : -1;
  Py_XDECREF(value);
  return status;
}

static int read_list(PyObject *metadata, const char *key, int rank, int64_t min, int64_t max,
                     int64_t *result) {
  PyObject *value = look_up(metadata, key, false);
  PyObject *reversed = value ? py_tensor_read_items(value, key, rank) : NULL;
  int status = reversed ? 0 : -1;
  for (int i = 0; status == 0 && i < rank; i++)
    status = py_read_integer(PyTuple_GET_ITEM(reversed, rank - 1 - i), key, min, max, &result[i]);
  Py_XDECREF(value);
  Py_XDECREF(reversed);
  return status;
}

static int read_format(PyObject *metadata, pl_tensor_format *format) {
  int64_t rank, type, interleave, swizzle, promotion, fill, box[PL_TENSOR_MAX_RANK],
      steps[PL_TENSOR_MAX_RANK];
  if (read_number(metadata, "tensorRank", 1, PL_TENSOR_MAX_RANK, &rank) < 0 ||
      read_number(metadata, "tensorDataType", 0, PL_TENSOR_TYPE_COUNT - 1, &type) < 0 ||
      read_number(metadata, "interleave", 0, PL_INTERLEAVE_COUNT - 1, &interleave) < 0 ||
      read_number(metadata, "swizzle", 0, PL_SWIZZLE_COUNT - 1, &swizzle) < 0 ||
      read_number(metadata, "l2Promotion", 0, PL_L2_COUNT - 1, &promotion) < 0 ||
      read_number(metadata, "oobFill", 0, 1, &fill) < 0 ||
      read_list(metadata, "boxDims", (int)rank, INT32_MIN, INT32_MAX, box) < 0 ||
      read_list(metadata, "elementStrides", (int)rank, INT32_MIN, INT32_MAX, steps) < 0)
    return -1;
  *format = (pl_tensor_format){.type = type,
                               .rank = rank,
                               .interleave = interleave,
                               .swizzle = swizzle,
                               .l2_promotion = promotion,
                               .nan_fill = fill};
  for (int i = 0; i < rank; i++) {
    format->box[i] = (int32_t)box[i];
    format->element_strides[i] = (int32_t)steps[i];
  }
  return 0;
}

static py_term decode_term(int64_t code) {
  if (code >= 0) return (py_term){.kind = PY_TERM_ARGUMENT, .value = code};
  return (py_term){.kind = code == -1 ? PY_TERM_IMPLIED : PY_TERM_CONSTANT, .value = -1 - code};
}

static int64_t encode_term(const py_term *term) {
  return term->kind == PY_TERM_ARGUMENT ? term->value : -1 - term->value;
}

static int read_recipe(PyObject *metadata, py_recipe *recipe) {
  if (read_format(metadata, &recipe->format) < 0) return -1;
  int rank = recipe->format.rank;
  int64_t address, dims[PL_TENSOR_MAX_RANK], strides[PL_TENSOR_MAX_RANK];
  if (read_number(metadata, "globalAddressArgIdx", 0, PY_MAX_ARGUMENT_INDEX, &address) < 0 ||
      read_list(metadata, "globalDimsArgIdx", rank, INT64_MIN, PY_MAX_ARGUMENT_INDEX, dims) < 0 ||
      read_list(metadata, "globalStridesArgIdx", rank, INT64_MIN, PY_MAX_ARGUMENT_INDEX, strides) < 0)
    return -1;
  recipe->address = decode_term(address);
  for (int i = 0; i < rank; i++) {
    recipe->dims[i] = decode_term(dims[i]);
    recipe->strides[i] = decode_term(strides[i]);
  }
  return 0;
}

// Leaves `*index` alone for None, which a spec that no compiler made has there.
static int read_param_index(PyObject *metadata, int64_t *index) {
  PyObject *value = look_up(metadata, "TMADescArgIdx", false);
  if (!value) return -1;
  int status =
      value == Py_None ? 0 : py_read_integer(value, "TMADescArgIdx", 0, PY_MAX_ARGUMENT_INDEX, index);
  Py_DECREF(value);
  return status;
}

// Refusing repeats also ends an endless iterable.
static int add_position(PyObject *positions, PyObject *item, const char *what) {
  int64_t position;
  if (py_read_integer(item, what, 0, PY_MAX_ARGUMENT_INDEX, &position) < 0) return -1;
  Py_ssize_t before = PySet_GET_SIZE(positions);
  PyObject *number = PyLong_FromLong(position);
  int status = number ? PySet_Add(positions, number) : -1;
  Py_XDECREF(number);
  if (status < 0 || PySet_GET_SIZE(positions) > before) return status;
  PyErr_Format(PyExc_ValueError, "%s: position %ld is there twice", what, position);
  return -1;
}

// A sorted tuple.
static PyObject *read_positions(PyObject *iterable, const char *what) {
  if (!py_is_given(iterable)) return PyTuple_New(0);
  PyObject *iterator = PyObject_GetIter(iterable);
  if (!iterator) {
    py_blame("%s", what);
    return NULL;
  }
  PyObject *positions = PySet_New(NULL), *item;
  while (positions && (item = PyIter_Next(iterator))) {
    if (add_position(positions, item, what) < 0) Py_CLEAR(positions);
    Py_DECREF(item);
  }
  PyObject *list = PyErr_Occurred() ? NULL : PySequence_List(positions);
  PyObject *sorted = list && PyList_Sort(list) == 0 ? PyList_AsTuple(list) : NULL;
  Py_DECREF(iterator);
  Py_XDECREF(positions);
  Py_XDECREF(list);
  return sorted;
}

// The caller and the metadata may each name the folded arguments, but not different ones.
static PyObject *agree(PyObject *passed, PyObject *stored) {
  if (!PyTuple_GET_SIZE(stored)) return Py_NewRef(passed);
  int same = PyTuple_GET_SIZE(passed) ? PyObject_RichCompareBool(passed, stored, Py_EQ) : 1;
  if (same == 0)
    PyErr_Format(PyExc_ValueError, "folded_args is %R, but the metadata's %s is %R", passed, FOLDED_KEY,
                 stored);
  return same > 0 ? Py_NewRef(stored) : NULL;
}

static PyObject *read_folded(PyObject *metadata, PyObject *argument) {
  PyObject *entry = look_up(metadata, FOLDED_KEY, true);
  PyObject *stored = entry ? read_positions(entry, FOLDED_KEY) : NULL;
  PyObject *passed = stored ? read_positions(argument, "folded_args") : NULL;
  PyObject *folded = passed ? agree(passed, stored) : NULL;
  Py_XDECREF(entry);
  Py_XDECREF(stored);
  Py_XDECREF(passed);
  return folded;
}

PyObject *py_tensor_spec_from_metadata(PyObject *type, PyObject *args, PyObject *keywords) {
  static char *names[] = {"mapping", "folded_args", NULL};
  PyObject *metadata, *folded_args = NULL;
  py_recipe recipe = {.typed = true, .shaped = true};
  int64_t param_index = -1;
  if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|O:from_metadata", names, &metadata, &folded_args) ||
      read_recipe(metadata, &recipe) < 0 || read_param_index(metadata, &param_index) < 0)
    return NULL;
  PyObject *folded = read_folded(metadata, folded_args);
  py_tensor_spec *self = folded ? py_tensor_spec_create(&recipe, folded) : NULL;
  Py_XDECREF(folded);
  if (!self) return NULL;
  self->param_index = (int)param_index;
  self->from_metadata = true;
  return (PyObject *)self;
}

static PyObject *list_of(const int64_t *values, int count) {
  PyObject *tuple = py_tuple_of(values, count);
  PyObject *list = tuple ? PySequence_List(tuple) : NULL;
  Py_XDECREF(tuple);
  return list;
}

static bool is_zero(const py_term *term) { return term->kind == PY_TERM_CONSTANT && term->value == 0; }

PyObject *py_tensor_spec_to_metadata(PyObject *self, PyObject *unused) {
  const py_tensor_spec *spec = (py_tensor_spec *)self;
  const py_recipe *recipe = &spec->recipe;
  const pl_tensor_format *format = &recipe->format;
  if (!recipe->typed || !recipe->shaped)
    return PyErr_Format(PyExc_ValueError,
                        "only a spec with dtype=, address= and shape= can be written as metadata");
  int rank = format->rank;
  int64_t dims[PL_TENSOR_MAX_RANK], strides[PL_TENSOR_MAX_RANK], box[PL_TENSOR_MAX_RANK],
      steps[PL_TENSOR_MAX_RANK];
  for (int i = 0; i < rank; i++) {
    if (is_zero(&recipe->dims[i]) || is_zero(&recipe->strides[i]))
      return PyErr_Format(PyExc_ValueError, "dimension %d: metadata cannot hold the constant 0: use an Arg",
                          rank - 1 - i);
    dims[i] = encode_term(&recipe->dims[i]);
    strides[i] = encode_term(&recipe->strides[i]);
    box[i] = format->box[i];
    steps[i] = format->element_strides[i];
  }
  PyObject *metadata =
      Py_BuildValue("{si si sl sN sN sN sN si si si si sN}", "tensorDataType", format->type,  //
                    "tensorRank", rank,                                                       //
                    "globalAddressArgIdx", recipe->address.value,                             //
                    "globalDimsArgIdx", list_of(dims, rank),                                  //
                    "globalStridesArgIdx", list_of(strides, rank),                            //
                    "boxDims", list_of(box, rank),                                            //
                    "elementStrides", list_of(steps, rank),                                   //
                    "interleave", format->interleave,                                         //
                    "swizzle", format->swizzle,                                               //
                    "l2Promotion", format->l2_promotion,                                      //
                    "oobFill", format->nan_fill,                                              //
                    "TMADescArgIdx", PyObject_GetAttrString(self, "param_index"));
  if (!metadata || !PyTuple_GET_SIZE(spec->folded)) return metadata;
  PyObject *folded = PySequence_List(spec->folded);
  if (!folded || PyDict_SetItemString(metadata, FOLDED_KEY, folded) < 0) Py_CLEAR(metadata);
  Py_XDECREF(folded);
  return metadata;
}
