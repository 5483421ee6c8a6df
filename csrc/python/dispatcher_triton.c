// The dispatcher in front of a Triton kernel.
//
// It decides nothing about specialisation itself. Its keys are at least as fine as Triton's, the first call
// with each goes Triton's own way, and pylaunch/triton/_function.py records what Triton chose. So does any
// call that is not understood here, which leaves Triton to say what is wrong with it.
#include "python/dispatcher.h"

#include "cuda/backend.h"
#include "python/arguments.h"
#include "python/context.h"
#include "python/device.h"
#include "python/extension.h"
#include "python/torch.h"

enum { BASE, SHAPE, STRIDES, BLOCK_SHAPE, PADDING, ROUNDING, FIELD_COUNT };

typedef struct {
  py_dispatcher base;
  PyObject *interface;  // a _function.Interface, which owns the next four
  PyTypeObject *descriptor_type;
  PyObject *fields;                              // the names of the descriptor's, with or without the last
  PyTypeObject *constexpr_type, *callable_type;  // their instances are constants wherever they stand
  _Atomic(void *) array_type;  // of the latest array, only ever compared: it saves asking about the two above
  _Atomic uint64_t hits;
} triton_dispatcher;

// An entry is None where Triton must always be asked, and otherwise a _function.Shortcut.
enum { LAUNCH, COMPILED, ALLOCATE_SCRATCH, SAME_ITEMS, ABSENT_KEYS, EMPTY_LISTS };

static PyTypeObject *triton_dispatcher_type;

static int decline(void) {
  PyErr_SetString(PyExc_TypeError, "left to Triton");
  return -1;
}

// Triton reads an array through its methods, which differ by type. An empty array's address means little,
// and libraries disagree on it.
static int add_array(py_key *key, PyObject *object, int flags) {
  int found = py_key_add_array(key, object, flags);
  if (found <= 0) return found < 0 ? -1 : decline();
  bool empty = key->known[key->argument_count - 1]->nbytes == 0;
  return py_key_add_object(key, (PyObject *)Py_TYPE(object)) < 0 ? -1 : py_key_add_word(key, empty);
}

// A tuple, since a list might change while it is read.
static PyObject *read_dims(py_key *key, PyObject *sequence) {
  if (PyList_CheckExact(sequence)) sequence = py_key_keep(key, PyList_AsTuple(sequence));
  if (!sequence || PyTuple_Check(sequence)) return sequence;
  decline();
  return NULL;
}

static int add_dims(py_key *key, PyObject *sequence, Py_ssize_t rank) {
  PyObject *dims = read_dims(key, sequence);
  if (!dims) return -1;
  if (PyTuple_GET_SIZE(dims) != rank) return decline();
  for (Py_ssize_t i = 0; i < rank; i++)
    if (py_key_add_argument(key, PyTuple_GET_ITEM(dims, i)) < 0) return -1;
  return 0;
}

static int add_flag(py_key *key, bool flag) {
  return py_key_add_word(key, flag) < 0 ? -1 : py_key_add_argument(key, flag ? Py_True : Py_False);
}

// Its fields are read at every call, since autotuning hooks assign to them. They become the arguments that
// pylaunch/triton/_plan.py expects.
static int add_descriptor(py_key *key, PyObject *descriptor, PyObject *names) {
  PyObject *fields[FIELD_COUNT] = {[ROUNDING] = Py_False};
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(names); i++)
    if (!(fields[i] = py_key_keep(key, PyObject_GetAttr(descriptor, PyTuple_GET_ITEM(names, i))))) return -1;
  PyObject *box = read_dims(key, fields[BLOCK_SHAPE]);
  if (!box) return -1;
  if (!PyUnicode_CheckExact(fields[PADDING]) || !PyBool_Check(fields[ROUNDING])) return decline();

  if (py_key_add_word(key, py_key_word(PY_KEY_DESCRIPTOR, 0)) < 0 || py_key_add_constant(key, box) < 0)
    return -1;
  if (add_array(key, fields[BASE], 0) < 0) return -1;
  Py_ssize_t rank = PyTuple_GET_SIZE(box);
  if (add_dims(key, fields[SHAPE], rank) < 0 || add_dims(key, fields[STRIDES], rank) < 0) return -1;
  if (add_flag(key, PyUnicode_CompareWithASCIIString(fields[PADDING], "nan") == 0) < 0) return -1;
  return add_flag(key, fields[ROUNDING] == Py_True);
}

static int add_object(py_key *key, PyObject *object, int flags) {
  triton_dispatcher *self = (triton_dispatcher *)key->dispatcher;
  if (PL_LIKELY(Py_TYPE(object) == pl_load(self->array_type))) return add_array(key, object, flags);
  if (Py_IS_TYPE(object, self->descriptor_type)) return add_descriptor(key, object, self->fields);
  if (PyObject_TypeCheck(object, self->constexpr_type) || PyObject_TypeCheck(object, self->callable_type))
    return py_key_add_constant(key, object) < 0 ? -1 : py_key_add_argument(key, object);
  pl_store(self->array_type, Py_TYPE(object));
  return add_array(key, object, flags);
}

static const py_key_rules rules = {
    .add_object = add_object, .item_flags = PY_ON_ONE | PY_ON_DIVISIBILITY, .passes_constants = true};

enum { DICT, KEY, VALUE, POSITION, ITEM_FIELDS };

// Looking where the item was is several times cheaper than hashing, but needs the GIL.
static inline bool is_unchanged(PyObject *const item[ITEM_FIELDS]) {
#ifndef Py_GIL_DISABLED
  int64_t hint = 0;
  py_small_int(item[POSITION], &hint);
  Py_ssize_t position = hint;
  PyObject *key, *value;
  if (PL_LIKELY(PyDict_Next(item[DICT], &position, &key, &value) && key == item[KEY]))
    return value == item[VALUE];
#endif
  return PyDict_GetItemWithError(item[DICT], item[KEY]) == item[VALUE];
}

// Whether all that Triton looks at before a launch is as it was when the shortcut was made. The keys are
// strings and ints, so looking them up cannot fail, and what is found is only compared.
static bool still_holds(PyObject *shortcut) {
  PyObject *same = PyTuple_GET_ITEM(shortcut, SAME_ITEMS), *absent = PyTuple_GET_ITEM(shortcut, ABSENT_KEYS),
           *empty = PyTuple_GET_ITEM(shortcut, EMPTY_LISTS);
  PyObject **item = PySequence_Fast_ITEMS(same);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(same); i += ITEM_FIELDS)
    if (!is_unchanged(item + i)) return false;
  item = PySequence_Fast_ITEMS(absent);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(absent); i += 2)
    if (PyDict_GET_SIZE(item[i]) && PyDict_GetItemWithError(item[i], item[i + 1])) return false;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(empty); i++)
    if (PyList_GET_SIZE(PyTuple_GET_ITEM(empty, i))) return false;
  return true;
}

static int add_scratch(py_key *key, PyObject *allocate, const uint32_t grid[3]) {
  PyObject *buffers = py_key_keep(key, PyObject_CallFunction(allocate, "III", grid[0], grid[1], grid[2]));
  if (!buffers) return -1;
  for (int i = 0; i < PY_KEY_HIDDEN_ARGUMENTS; i++) {
    key->known[key->argument_count] = NULL;
    key->arguments[key->argument_count++] = PyTuple_GET_ITEM(buffers, i);
  }
  return 0;
}

static PyObject *take_shortcut(triton_dispatcher *self, py_key *key, PyObject *shortcut,
                               const uint32_t grid[3]) {
  const py_launch *launch = (py_launch *)PyTuple_GET_ITEM(shortcut, LAUNCH);
  PyObject *allocate = PyTuple_GET_ITEM(shortcut, ALLOCATE_SCRATCH);
  if (allocate != Py_None && add_scratch(key, allocate, grid) < 0) return NULL;
  pl_config config = launch->options.config;
  memcpy(config.grid, grid, sizeof config.grid);
  // Triton's grid counts clusters. One that overflows is over the limit, and is refused as such.
  if (config.cluster[0] && __builtin_mul_overflow(grid[0], config.cluster[0], &config.grid[0]))
    config.grid[0] = UINT32_MAX;
  if (py_key_launch(key, launch->kernel, &config) < 0) return NULL;
  atomic_fetch_add_explicit(&self->hits, 1, memory_order_relaxed);
  return Py_NewRef(PyTuple_GET_ITEM(shortcut, COMPILED));
}

// Clears an error that only means "this call is Triton's", and says whether it did.
static bool forgive(void) {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) return false;
  PyErr_Clear();
  return true;
}

// This and the next give NULL with no exception to leave the call to Triton, with its key if it has one.
static PyObject *find_and_launch(triton_dispatcher *self, py_call *call, const py_binding *binding,
                                 const uint32_t grid[3], PyObject **frozen) {
  py_key key;
  PyObject *entry, *result = NULL;
  if (py_key_build(&key, &rules, &self->base, call, binding) < 0 ||
      py_dispatcher_find(&self->base, &key, &entry) < 0) {
    forgive();
    return NULL;
  }
  if (PL_LIKELY(entry && entry != Py_None && still_holds(entry))) {
    result = take_shortcut(self, &key, entry, grid);
  } else {
    py_dispatcher_forget(&self->base, &key);
    *frozen = py_key_freeze(&key);
  }
  Py_XDECREF(entry);
  return result;
}

// The GPU of the innermost `with`, else PyTorch's, by which programs written for Triton choose, else ours.
static int choose_among_gpus(int *index) {
  pl_device *device = py_context_device();
  if (!device || device->is_host) {
    if (py_torch_current_device(index) < 0) return -1;
    if (*index >= 0) return 0;
    if (!(device = py_current_device())) return -1;
  }
  *index = device->is_host ? 0 : device->index;
  return 0;
}

static pl_device *choose_device(void) {
  static _Atomic(pl_device *) only_gpu;
  pl_device *device = pl_load(only_gpu);
  if (device) return device;
  const pl_cuda_info *info;
  if (PY_CORE(pl_cuda_discover(&info)) < 0) return NULL;
  if (info->absent)
    return py_raise(pl_fail(PL_UNSUPPORTED, "Triton needs a GPU, but %s", info->absent)), NULL;
  int index = 0;
  if ((info->device_count > 1 && choose_among_gpus(&index) < 0) ||
      PY_CORE(pl_cuda_device(index, &device)) < 0)
    return NULL;
  if (info->device_count == 1) pl_store(only_gpu, device);
  return device;
}

static PyObject *triton_device(PyObject *module, PyObject *unused) {
  pl_device *device = choose_device();
  return device ? Py_XNewRef(py_device_object(device)) : NULL;
}

static PyObject *try_launch(triton_dispatcher *self, const py_binding *binding, const uint32_t grid[3],
                            PyObject **frozen) {
  pl_device *device = choose_device();
  if (!device || py_dispatcher_enter() < 0) return NULL;
  py_call call;
  PyObject *result = NULL;
  if (py_call_begin(&call, device, NULL) == 0) {
    result = find_and_launch(self, &call, binding, grid, frozen);
    py_call_end(&call);
  }
  py_dispatcher_leave();
  return result;
}

// Only the usual grid: a tuple of one to three plain sizes.
static bool read_grid(PyObject *grid, uint32_t dims[3]) {
  if (!PyTuple_Check(grid) || PyTuple_GET_SIZE(grid) < 1 || PyTuple_GET_SIZE(grid) > 3) return false;
  dims[1] = dims[2] = 1;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(grid); i++) {
    PyObject *item = PyTuple_GET_ITEM(grid, i);
    int64_t size = -1;
    if (!py_small_int(item, &size) && PyLong_Check(item)) size = PyLong_AsLongAndOverflow(item, &(int){0});
    if (size < 0 || size > INT32_MAX) return false;
    dims[i] = (uint32_t)size;
  }
  return true;
}

static PyObject *tuple_of(PyObject *const *items, Py_ssize_t count) {
  PyObject *tuple = PyTuple_New(count);
  for (Py_ssize_t i = 0; tuple && i < count; i++) PyTuple_SET_ITEM(tuple, i, Py_NewRef(items[i]));
  return tuple;
}

// `values` are the arguments by parameter; they are read only with a key.
PL_COLD static PyObject *leave_to_triton(py_dispatcher *self, PyObject *frozen, PyObject *const *values,
                                         PyObject *grid, PyObject *const *args, Py_ssize_t count,
                                         PyObject *keywords) {
  Py_ssize_t keyword_count = keywords ? PyTuple_GET_SIZE(keywords) : 0;
  PyObject *named = PyDict_New();
  for (Py_ssize_t i = 0; named && i < keyword_count; i++)
    if (PyDict_SetItem(named, PyTuple_GET_ITEM(keywords, i), args[count + i]) < 0) Py_CLEAR(named);
  if (!named) return NULL;
  return PyObject_CallFunction(self->miss, "ONONN", frozen ? frozen : Py_None,
                               tuple_of(values, frozen ? self->parameter_count : 0), grid,
                               tuple_of(args, count), named);
}

// The first argument is the grid.
static PyObject *triton_call(PyObject *object, PyObject *const *args, size_t flagged_count,
                             PyObject *keywords) {
  triton_dispatcher *self = (triton_dispatcher *)object;
  Py_ssize_t count = PyVectorcall_NARGS(flagged_count) - 1;
  if (count < 0) return PyErr_Format(PyExc_TypeError, "the first argument must be the grid");
  PyObject *grid = *args++;
  py_binding binding;
  if (py_dispatcher_bind(&self->base, args, count, keywords, &binding) < 0)
    return forgive() ? leave_to_triton(&self->base, NULL, NULL, grid, args, count, keywords) : NULL;

  // A callable runs before any array is read, so that it cannot move one from under the launch.
  grid = py_dispatcher_resolve_grid(&self->base, grid, &binding);
  if (grid && PyList_CheckExact(grid)) Py_SETREF(grid, PyList_AsTuple(grid));
  if (!grid) return NULL;
  uint32_t dims[3];
  PyObject *frozen = NULL;
  PyObject *result = read_grid(grid, dims) ? try_launch(self, &binding, dims, &frozen) : NULL;
  if (PL_UNLIKELY(!result) && !PyErr_Occurred())
    result = leave_to_triton(&self->base, frozen, binding.values, grid, args, count, keywords);
  Py_XDECREF(frozen);
  Py_DECREF(grid);
  return result;
}

static PyObject *triton_with_grid(PyObject *self, PyObject *grid) { return PyMethod_New(self, grid); }

static PyObject *triton_get_hits(PyObject *self, void *closure) {
  return PyLong_FromUnsignedLongLong(pl_load(((triton_dispatcher *)self)->hits));
}

static int read_interface(triton_dispatcher *self, PyObject *interface) {
  self->interface = Py_NewRef(interface);
  return PyArg_ParseTuple(interface, "O!O!O!O!", &PyType_Type, &self->descriptor_type, &PyTuple_Type,
                          &self->fields, &PyType_Type, &self->constexpr_type, &PyType_Type,
                          &self->callable_type)
             ? 0
             : -1;
}

static PyObject *triton_new(PyTypeObject *type, PyObject *args, PyObject *keywords) {
  PyObject *parts, *interface;
  if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &parts, &PyTuple_Type, &interface)) return NULL;
  triton_dispatcher *self = (triton_dispatcher *)type->tp_alloc(type, 0);
  if (self &&
      (py_dispatcher_init(&self->base, parts, triton_call) < 0 || read_interface(self, interface) < 0))
    Py_CLEAR(self);
  return (PyObject *)self;
}

static int triton_traverse(PyObject *self, visitproc visit, void *arg) {
  Py_VISIT(((triton_dispatcher *)self)->interface);
  return py_dispatcher_traverse(self, visit, arg);
}

static void triton_dealloc(PyObject *self) {
  PyObject *interface = ((triton_dispatcher *)self)->interface;
  py_dispatcher_dealloc(self);
  Py_XDECREF(interface);
}

static PyMethodDef methods[] = {{"with_grid", triton_with_grid, METH_O}, {NULL}};
static PyGetSetDef getters[] = {{"hits", triton_get_hits}, {NULL}};
static PyMemberDef members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(py_dispatcher, vectorcall), READONLY},
    {NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, triton_new},
    {Py_tp_dealloc, triton_dealloc},
    {Py_tp_traverse, triton_traverse},
    {Py_tp_clear, py_dispatcher_clear},
    {Py_tp_call, PyVectorcall_Call},
    {Py_tp_methods, methods},
    {Py_tp_getset, getters},
    {Py_tp_members, members},
    {0},
};

static PyType_Spec spec = {
    .name = "pylaunch._core.TritonDispatcher",
    .basicsize = sizeof(triton_dispatcher),
    .flags = PY_FINAL_TYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
    .slots = slots,
};

int py_triton_add(PyObject *module) {
  static PyMethodDef functions[] = {{"triton_device", triton_device, METH_NOARGS}, {NULL}};
  if (PyModule_AddFunctions(module, functions) < 0) return -1;
  return py_add_type(module, &spec, &triton_dispatcher_type);
}
