// Kernel and Launch: a loaded kernel with its plan, and the same with a configuration.
#ifndef PY_KERNEL_H
#define PY_KERNEL_H

#include "python/plan.h"

#include "core/module.h"

typedef struct {
  PyObject_HEAD
  vectorcallfunc vectorcall;
  pl_kernel *kernel;  // the object has a reference to its module
  py_plan *plan;
  PyObject *name, *params;
  PyObject *module;  // the Module that it came from, or None
  PyObject *weak_references;
} py_kernel;

// The keywords of a launch. A grid or block that waits for the call is all zeros, with its flag false.
typedef struct {
  pl_config config;
  bool has_grid, has_block;
  PyObject *stream;  // or NULL; a Launch has a reference, and anyone else borrows it
} py_options;

typedef struct {
  PyObject_HEAD
  vectorcallfunc vectorcall;
  py_kernel *kernel;
  py_options options;  // prepared, as far as they go
  PyObject *weak_references;
} py_launch;

extern PyTypeObject *py_kernel_type, *py_launch_type;

// `description` is (name, params, steps, arity, size, strided[, module]). Retains the kernel's module.
PyObject *py_kernel_create(pl_kernel *kernel, PyObject *description);
static inline pl_device *py_kernel_device(const py_kernel *self) {
  return self->kernel->module->resource.device;
}

// Both are called with the keywords of a launch.
PyObject *py_kernel_call(PyObject *kernel, PyObject *const *args, size_t count, PyObject *keywords);
PyObject *py_kernel_configure(PyObject *kernel, PyObject *const *args, Py_ssize_t count, PyObject *keywords);

// The two ways to call a Launch. The second gives the same sooner, for those that it suits.
PyObject *py_launch_call(PyObject *launch, PyObject *const *args, size_t count, PyObject *keywords);
PyObject *py_quick_launch_call(PyObject *launch, PyObject *const *args, size_t count, PyObject *keywords);
bool py_quick_launch_suits(const py_kernel *kernel, const py_options *options);

// Reads an int or up to three into `dims`. `what` is "grid", "block" or "cluster".
int py_read_dims(PyObject *value, const char *what, uint32_t dims[3]);

// Packs `args` by the kernel's plan and submits the launch, within a call on the kernel's device.
// `config` is complete and has passed pl_config_prepare. An empty grid only checks the arguments.
int py_kernel_launch(py_kernel *kernel, py_call *call, const pl_config *config, PyObject *const *args,
                     Py_ssize_t count);
// The same where the right number of arguments is packed up to `step`.
int py_kernel_finish_launch(py_kernel *kernel, const py_step *step, py_call *call, const pl_config *config,
                            PyObject *const *args, unsigned char *params);

#endif
