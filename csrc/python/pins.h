// Lets close() come at any moment: what an object stands for is released once, after its last pin.
#ifndef PY_PINS_H
#define PY_PINS_H

#include "python/state.h"

// The GIL, where there is one, makes atomics needless.
#ifdef Py_GIL_DISABLED
typedef _Atomic size_t py_counter;
#define PY_COUNTER_REPLACE(counter, seen, value) atomic_compare_exchange_weak(counter, &(seen), value)
#else
typedef size_t py_counter;
#define PY_COUNTER_REPLACE(counter, seen, value) (*(counter) = (value), true)
#endif

// Twice the number of pins, plus one if closed.
typedef py_counter py_pins;

static inline bool py_pins_closed(const py_pins *pins) { return *pins & 1; }

// False if the object is closed.
static inline bool py_pins_take(py_pins *pins) {
  for (size_t seen = *pins; PL_LIKELY(!(seen & 1));) {
    if (PY_COUNTER_REPLACE(pins, seen, seen + 2)) return true;
  }
  return false;
}

// These two give true if the caller has to release now.
static inline bool py_pins_drop(py_pins *pins) { return (*pins -= 2) == 1; }

static inline bool py_pins_close(py_pins *pins) {
  for (size_t seen = *pins;;) {
    bool unused = seen == 0;
    if (PY_COUNTER_REPLACE(pins, seen, seen | 1)) return unused;
  }
}

static inline int py_fail_closed(const char *what) {
  PyErr_Format(PyExc_ValueError, "the %s is closed", what);
  return -1;
}

#endif
