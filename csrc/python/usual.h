// The usual arguments, which are packed without a call: our own buffers, small ints and floats.
#ifndef PY_USUAL_H
#define PY_USUAL_H

#include "python/arguments.h"
#include "python/buffer.h"
#include "python/plan.h"

// Whether a pointer takes a py_array or a py_buffer with no closer look.
#define PY_PLAINLY_SUITS(step, array)                       \
  (PL_LIKELY((step)->plain_dtypes >> (array)->dtype & 1) && \
   (PL_LIKELY((array)->contiguous) || (step)->strided) &&   \
   !(PL_UNLIKELY((array)->readonly) && (step)->writable) && \
   !PL_UNLIKELY((array)->address & (step)->misalignment))

// If it gives true the buffer is pinned, but has no new reference.
static inline bool py_pack_usual_buffer(const py_step *step, py_buffer *buffer, const pl_device *device,
                                        unsigned char *params) {
  if (PL_UNLIKELY(buffer->device != device) || !PY_PLAINLY_SUITS(step, buffer) ||
      PL_UNLIKELY(!buffer->resource) || PL_UNLIKELY(!py_pins_take(&buffer->pins))) {
    return false;
  }
  memcpy(params + step->offset, &buffer->address, sizeof buffer->address);
  return true;
}

// A small int is too small to be above the range of four bytes or more.
static inline bool py_pack_small_int(const py_step *step, PyObject *value, unsigned char *params,
                                     size_t size) {
  _Static_assert(PyLong_SHIFT < 31, "a digit must fit");
  int64_t small;
  if (PL_UNLIKELY(!py_small_int(value, &small)) || PL_UNLIKELY(small < step->range.least)) return false;
  memcpy(params + step->offset, &small, size);
  return true;
}

// False also for the step of zeros that ends a plan.
static inline bool py_pack_usual_number(const py_step *step, PyObject *const *args, unsigned char *params) {
  if (PL_LIKELY(step->usual == PY_USUAL_INT32)) return py_pack_small_int(step, args[step->source], params, 4);
  if (step->usual == PY_USUAL_NONE) return false;
  PyObject *value = args[step->source];
  if (step->usual == PY_USUAL_INT64) return py_pack_small_int(step, value, params, 8);
  if (PL_UNLIKELY(!PyFloat_CheckExact(value))) return false;
  memcpy(params + step->offset, &(float){(float)PyFloat_AS_DOUBLE(value)}, sizeof(float));
  return true;
}

// Pieces this small become a few stores, where one larger would become a slow string instruction.
enum { PY_CLEARED_AT_ONCE = 64 };
static inline void py_clear_params(unsigned char *params, uint32_t size) {
  uint32_t done = 0;
  do {
    memset(params + done, 0, PY_CLEARED_AT_ONCE);
    atomic_signal_fence(memory_order_seq_cst);  // or the compiler joins them again
  } while ((done += PY_CLEARED_AT_ONCE) < size);
}

#endif
