// Launching, from a Kernel, a Launch or packed bytes, and the Launch type.
#include "python/arguments.h"
#include "python/descriptor.h"
#include "python/extension.h"
#include "python/kernel.h"
#include "python/stream.h"
#include "python/usual.h"

enum { WARP_THREADS = 32, USUAL_PARAM_BYTES = 16 * PY_CLEARED_AT_ONCE };

PyTypeObject *py_launch_type;

int py_read_dims(PyObject *value, const char *what, uint32_t dims[3]) {
  int64_t least = what[0] != 'g', given[PL_MAX_DIMS];  // only a grid may be empty
  int count = 1;
  if (!py_small_int(value, given) || given[0] < least) count = py_read_shape(value, what, least, given);
  if (count < 0) return -1;
  if (count < 1 || count > 3) {
    PyErr_Format(PyExc_ValueError, "%s has %d dimensions, and must have 1 to 3", what, count);
    return -1;
  }
  for (int i = 0; i < 3; i++) {
    if (i < count && given[i] > UINT32_MAX) {
      PyErr_Format(PyExc_ValueError, "%s is %lld, above the limit of %d", what, (long long)given[i],
                   INT32_MAX);
      return -1;
    }
    dims[i] = i < count ? (uint32_t)given[i] : 1;
  }
  return 0;
}

enum { GRID, BLOCK, SHARED, CLUSTER, COOPERATIVE, PDL, STREAM, OPTION_COUNT };

static int apply_options(py_kernel *kernel, PyObject *const values[OPTION_COUNT], py_options *options) {
  pl_config *config = &options->config;
  int64_t shared = config->shared;
  if (values[CLUSTER]) memset(config->cluster, 0, sizeof config->cluster);
  if ((py_is_given(values[GRID]) && py_read_dims(values[GRID], "grid", config->grid) < 0) ||
      (py_is_given(values[BLOCK]) && py_read_dims(values[BLOCK], "block", config->block) < 0) ||
      (py_is_given(values[CLUSTER]) && py_read_dims(values[CLUSTER], "cluster", config->cluster) < 0) ||
      (values[SHARED] && py_read_integer(values[SHARED], "shared", 0, UINT32_MAX, &shared) < 0) ||
      py_read_flag(values[COOPERATIVE], &config->cooperative) < 0 ||
      py_read_flag(values[PDL], &config->pdl) < 0) {
    return py_blame("%U", kernel->name);
  }
  config->shared = (uint32_t)shared;
  options->has_grid |= py_is_given(values[GRID]);
  options->has_block |= py_is_given(values[BLOCK]);
  if (values[STREAM]) options->stream = values[STREAM];
  bool changed = values[GRID] || values[BLOCK] || values[SHARED] || values[CLUSTER] || values[COOPERATIVE];
  return changed ? PY_CORE(pl_config_prepare(kernel->kernel, config)) : 0;
}

// `keywords` name all of `args`.
static int read_options(py_kernel *kernel, PyObject *const *args, PyObject *keywords, py_options *options) {
  static const py_signature signature = {
      "launch", 0, 0, {"grid", "block", "shared", "cluster", "cooperative", "pdl", "stream"}};
  PyObject *values[OPTION_COUNT] = {0};
  if (py_parse(&signature, args, 0, keywords, values) < 0) return py_blame("%U", kernel->name);
  return apply_options(kernel, values, options);
}

static inline int submit(py_kernel *kernel, py_call *call, const pl_config *config, const void *params) {
  if (PL_UNLIKELY(pl_config_is_empty(config))) return 0;
  if (py_call_use(call, &kernel->kernel->module->resource) < 0) return -1;
  pl_launch launch = {kernel->kernel, *config, kernel->plan->size, params};
  return PY_CORE(pl_submit_launch(call->stream, &launch, &call->uses));
}

int py_kernel_finish_launch(py_kernel *kernel, const py_step *step, py_call *call, const pl_config *config,
                            PyObject *const *args, unsigned char *params) {
  if (PL_UNLIKELY(py_plan_pack(kernel->plan, step, call, args, params) < 0))
    return py_blame("%U", kernel->name);
  return submit(kernel, call, config, params);
}

static PL_DETOUR int launch_many(py_kernel *kernel, py_call *call, const pl_config *config,
                                 PyObject *const *args) {
  unsigned char params[PL_MAX_PARAM_BYTES];
  memset(params, 0, kernel->plan->size);
  return py_kernel_finish_launch(kernel, kernel->plan->steps, call, config, args, params);
}

PL_FLATTEN int py_kernel_launch(py_kernel *kernel, py_call *call, const pl_config *config,
                                PyObject *const *args, Py_ssize_t count) {
  const py_plan *plan = kernel->plan;
  if (PL_UNLIKELY(count != plan->arity)) {
    PyErr_Format(PyExc_TypeError, "%U: expected %zd argument%s, got %zd", kernel->name, plan->arity,
                 plan->arity == 1 ? "" : "s", count);
    return -1;
  }
  if (PL_UNLIKELY(plan->size > USUAL_PARAM_BYTES)) return launch_many(kernel, call, config, args);
  unsigned char params[USUAL_PARAM_BYTES];
  py_clear_params(params, plan->size);
  return py_kernel_finish_launch(kernel, plan->steps, call, config, args, params);
}

static inline PyObject *run(py_kernel *kernel, const py_options *options, PyObject *const *args,
                            Py_ssize_t count) {
  if (PL_UNLIKELY(!options->has_grid || !options->has_block)) {
    return PyErr_Format(PyExc_TypeError, "%U: the launch needs %s=", kernel->name,
                        options->has_grid ? "block" : "grid");
  }
  py_call call;
  if (py_call_begin(&call, py_kernel_device(kernel), options->stream) < 0)
    return py_blame("%U", kernel->name), NULL;
  return py_call_end_with_none(&call, py_kernel_launch(kernel, &call, &options->config, args, count));
}

static PL_DETOUR PyObject *run_with(py_kernel *kernel, py_options options, PyObject *const *args,
                                    Py_ssize_t count, PyObject *keywords) {
  return read_options(kernel, args + count, keywords, &options) < 0 ? NULL
                                                                    : run(kernel, &options, args, count);
}

PyObject *py_kernel_call(PyObject *kernel, PyObject *const *args, size_t count, PyObject *keywords) {
  return run_with((py_kernel *)kernel, (py_options){0}, args, PyVectorcall_NARGS(count), keywords);
}

PL_DETOUR PL_FLATTEN PyObject *py_launch_call(PyObject *object, PyObject *const *args, size_t count,
                                              PyObject *keywords) {
  py_launch *self = (py_launch *)object;
  if (PL_UNLIKELY(keywords))
    return run_with(self->kernel, self->options, args, PyVectorcall_NARGS(count), keywords);
  return run(self->kernel, &self->options, args, PyVectorcall_NARGS(count));
}

// The size up to which a C compiler may have padded a struct of the kernel's parameters.
static size_t padded_size(const py_plan *plan) {
  size_t alignment = 1;
  for (const py_step *step = plan->steps; step < plan->steps + plan->count; step++) {
    size_t natural = step->size | PL_TENSOR_MAP_BYTES;
    if ((natural & -natural) > alignment) alignment = natural & -natural;
  }
  return (plan->size + alignment - 1) & -alignment;
}

static int use_kept(py_call *call, PyObject *keep) {
  py_array array;
  int found = py_call_read_array(call, keep, 0, &array);
  if (found) return found < 0 ? -1 : 0;
  PyObject *items = PySequence_Tuple(keep);
  if (!items || py_call_keep(call, items) < 0) return -1;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++) {
    PyObject *item = PyTuple_GET_ITEM(items, i);
    unsigned char unused[PL_TENSOR_MAP_BYTES];
    found = Py_IS_TYPE(item, py_tensor_map_type) ? py_tensor_map_pack(call, item, unused, sizeof unused) | 1
                                                 : py_call_read_array(call, item, 0, &array);
    if (found == 0)
      PyErr_Format(PyExc_TypeError, "expected an array or a TensorMap, got %s", Py_TYPE(item)->tp_name);
    if (found <= 0) return -1;
  }
  return 0;
}

static int enqueue(py_call *call, py_kernel *kernel, const pl_config *config, const Py_buffer *params,
                   PyObject *keep) {
  if (py_kernel_device(kernel) != call->device) {
    PyErr_Format(PyExc_ValueError, "the kernel is on %s, but the stream is on %s",
                 py_kernel_device(kernel)->label, call->device->label);
    return -1;
  }
  if ((size_t)params->len < kernel->plan->size || (size_t)params->len > padded_size(kernel->plan)) {
    PyErr_Format(PyExc_ValueError, "%U: params has %zd bytes, but the kernel's parameters take %u",
                 kernel->name, params->len, kernel->plan->size);
    return -1;
  }
  if (keep && use_kept(call, keep) < 0) return py_blame("%U: keep", kernel->name);
  return submit(kernel, call, config, params->buf);
}

PyObject *py_stream_enqueue(PyObject *stream, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
  static const py_signature signature = {
      "enqueue", 4, 4, {"kernel", "grid", "block", "params", "shared", "keep"}};
  PyObject *values[6] = {0};
  if (py_parse(&signature, args, count, keywords, values) < 0) return NULL;
  if (!Py_IS_TYPE(values[0], py_kernel_type))
    return PyErr_Format(PyExc_TypeError, "kernel must be a Kernel, not %s", Py_TYPE(values[0])->tp_name);
  if (values[1] == Py_None || values[2] == Py_None)
    return PyErr_Format(PyExc_TypeError, "enqueue needs a grid and a block");
  py_kernel *kernel = (py_kernel *)values[0];
  py_options options = {0};
  Py_buffer params;
  if (apply_options(kernel, (PyObject *[OPTION_COUNT]){values[1], values[2], values[4]}, &options) < 0 ||
      PyObject_GetBuffer(values[3], &params, PyBUF_SIMPLE) < 0) {
    return NULL;
  }
  py_call call;
  PyObject *result =
      py_call_begin(&call, NULL, stream) < 0
          ? NULL
          : py_call_end_with_none(&call, enqueue(&call, kernel, &options.config, &params, values[5]));
  PyBuffer_Release(&params);
  return result;
}

PyObject *py_kernel_configure(PyObject *object, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
  py_kernel *kernel = (py_kernel *)object;
  py_options options = {0};
  if (count) return PyErr_Format(PyExc_TypeError, "configure() takes only keyword arguments");
  if (read_options(kernel, args, keywords, &options) < 0) return NULL;
  bool has_stream = py_is_given(options.stream);
  options.stream = has_stream ? py_stream_from(options.stream, py_kernel_device(kernel)) : NULL;
  py_launch *self = has_stream && !options.stream ? NULL : PyObject_GC_New(py_launch, py_launch_type);
  if (!self) {
    Py_XDECREF(options.stream);
    return NULL;
  }
  self->vectorcall = py_quick_launch_suits(kernel, &options) ? py_quick_launch_call : py_launch_call;
  self->kernel = (py_kernel *)Py_NewRef(kernel);
  self->options = options;
  self->weak_references = NULL;
  PyObject_GC_Track(self);
  return (PyObject *)self;
}

static int traverse(py_launch *self, visitproc visit, void *arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(self->kernel);
  return 0;
}

static void dealloc(py_launch *self) {
  PyObject_GC_UnTrack(self);
  if (self->weak_references) PyObject_ClearWeakRefs((PyObject *)self);
  Py_DECREF(self->kernel);
  Py_XDECREF(self->options.stream);
  py_free_instance(self);
}

static PyObject *volume(const uint32_t dims[3], bool given, const char *what) {
  if (!given) return PyErr_Format(PyExc_AttributeError, "the launch's %s waits for the call", what);
  return PyLong_FromUnsignedLongLong((uint64_t)dims[0] * dims[1] * dims[2]);
}

static PyObject *get_blocks(py_launch *self, void *unused) {
  return volume(self->options.config.grid, self->options.has_grid, "grid");
}

static PyObject *get_threads_per_block(py_launch *self, void *unused) {
  return volume(self->options.config.block, self->options.has_block, "block");
}

static PyObject *get_warps_per_block(py_launch *self, void *unused) {
  const uint32_t *block = self->options.config.block;
  uint32_t warps = (block[0] * block[1] * block[2] + WARP_THREADS - 1) / WARP_THREADS;
  return volume((uint32_t[]){warps, 1, 1}, self->options.has_block, "block");
}

static PyObject *get_threads(py_launch *self, void *unused) {
  PyObject *blocks = get_blocks(self, NULL), *each = blocks ? get_threads_per_block(self, NULL) : NULL;
  PyObject *threads = each ? PyNumber_Multiply(blocks, each) : NULL;
  Py_XDECREF(blocks);
  Py_XDECREF(each);
  return threads;
}

static PyObject *per_thread(py_launch *self, PyObject *const *args, Py_ssize_t count, PyObject *keywords) {
  static const py_signature signature = {"per_thread", 2, 2, {"name", "dtype", "shaped"}};
  PyObject *values[3] = {0};
  if (py_parse(&signature, args, count, keywords, values) < 0) return NULL;
  if (!self->options.has_grid || !self->options.has_block) {
    return PyErr_Format(PyExc_ValueError,
                        "per_thread needs a launch that was configured with its grid and block");
  }
  return py_call_python("pylaunch._module", "per_thread", "(OOOOO)", self, self->kernel->module, values[0],
                        values[1], values[2] ? values[2] : Py_False);
}

static PyObject *repr(py_launch *self) {
  const pl_config *config = &self->options.config;
  char grid[64] = "", block[64] = "";
  if (self->options.has_grid)
    PyOS_snprintf(grid, sizeof grid, " grid=(%u, %u, %u)", config->grid[0], config->grid[1], config->grid[2]);
  if (self->options.has_block)
    PyOS_snprintf(block, sizeof block, " block=(%u, %u, %u)", config->block[0], config->block[1],
                  config->block[2]);
  return PyUnicode_FromFormat("<Launch %U%s%s shared=%u on %s>", self->kernel->name, grid, block,
                              config->shared, py_kernel_device(self->kernel)->label);
}

static PyMethodDef methods[] = {
    {"per_thread", PY_FUNCTION(per_thread), PY_KEYWORDS,
     "per_thread($self, /, name, dtype, *, shaped=False)\n--\n\nA module variable with one value for each "
     "thread, as a NumPy array."},
    {0},
};

static PyGetSetDef properties[] = {
    {"blocks", (getter)get_blocks},
    {"threads", (getter)get_threads},
    {"threads_per_block", (getter)get_threads_per_block},
    {"warps_per_block", (getter)get_warps_per_block},
    {0},
};

static PyMemberDef members[] = {
    {"_kernel", T_OBJECT_EX, offsetof(py_launch, kernel), READONLY},
    {"_stream", T_OBJECT, offsetof(py_launch, options.stream), READONLY},
    {"_shared", T_UINT, offsetof(py_launch, options.config.shared), READONLY},
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(py_launch, vectorcall), READONLY},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(py_launch, weak_references), READONLY},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_doc,
     "A kernel with its configuration, from `kernel.configure()`. Call it with the kernel's arguments."},
    {Py_tp_call, PyVectorcall_Call},
    {Py_tp_traverse, traverse},
    {Py_tp_dealloc, dealloc},
    {Py_tp_repr, repr},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {Py_tp_members, members},
    {0},
};

int py_launch_add(PyObject *module) {
  static PyType_Spec spec = {"pylaunch.Launch", sizeof(py_launch), 0,
                             PY_OPAQUE_TYPE | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL, slots};
  return py_add_type(module, &spec, &py_launch_type);
}
