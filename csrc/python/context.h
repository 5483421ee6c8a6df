// What is current on this thread: the `with` blocks that it is in, and what applies outside them.
#ifndef PY_CONTEXT_H
#define PY_CONTEXT_H

#include "python/state.h"

// `owner` is the context manager, which keeps `stream`, a Stream or NULL, alive.
int py_context_push(PyObject *owner, pl_device *device, PyObject *stream, bool batch);
// Ends this thread's innermost block of `owner`, or else the only one on any thread.
void py_context_pop(PyObject *owner);

// NULL with an exception set.
pl_device *py_current_device(void);
// The device of the innermost block, or NULL.
pl_device *py_context_device(void);
// The innermost Stream of the device, borrowed, or NULL.
PyObject *py_context_stream(const pl_device *device);
bool py_context_has_batch(const pl_stream *stream);

#endif
