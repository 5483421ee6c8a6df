// Python numbers as C scalars: exact or refused for integers, and rounded once for floats.
#ifndef PY_SCALAR_H
#define PY_SCALAR_H

#include "python/state.h"

#include "core/dtype.h"

typedef struct {
  int64_t least;
  uint64_t most;
} py_range;

static inline py_range py_range_of(size_t size, bool negative, bool top_bit) {
  uint64_t all = UINT64_MAX >> (64 - 8 * size);
  return (py_range){negative ? -(int64_t)(all >> 1) - 1 : 0, top_bit ? all : all >> 1};
}

// Two's complement bits.
int py_scalar_integer(PyObject *value, py_range range, uint64_t *bits);
// Any type up to PL_BF16. `target` may be unaligned.
int py_scalar_convert_as(pl_dtype dtype, PyObject *value, void *target);

#endif
