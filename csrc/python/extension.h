// The parts of the extension module. Each `py_<part>_add` adds its types and functions.
#ifndef PY_EXTENSION_H
#define PY_EXTENSION_H

#include "python/state.h"

#define PY_PARTS(X)    \
  X(dtypes)            \
  X(context)           \
  X(device)            \
  X(stream)            \
  X(event)             \
  X(pool)              \
  X(buffer)            \
  X(allocate)          \
  X(export)            \
  X(foreign)           \
  X(code)              \
  X(kernel)            \
  X(launch)            \
  X(batch)             \
  X(graph)             \
  X(matmul_base)       \
  X(matmul_gemm)       \
  X(matmul_runner)     \
  X(trace)             \
  X(dispatcher)        \
  X(triton_dispatcher) \
  X(triton_shortcut)   \
  X(triton_subscript)  \
  X(tensor_map)

#define X(part) int py_##part##_add(PyObject *module);
PY_PARTS(X)
#undef X

void py_embed_core(void);

#endif
