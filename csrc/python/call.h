// One call from Python that queues work: its stream, and all that its arguments need kept or ordered.
//
// Begin, read the arguments, submit, end. What was read stays pinned until the end, whatever Python
// code runs in between. Functions that return int give -1 with an exception set.
#ifndef PY_CALL_H
#define PY_CALL_H

#include "python/state.h"

#include "core/dtype.h"
#include "core/submit.h"

// Any array, ours or another library's.
typedef struct {
  uintptr_t address;
  size_t nbytes;  // of its elements, without gaps
  pl_dtype dtype;
  PyObject *descr;  // the NumPy dtype where that is PL_OTHER, else or if there is none NULL; borrowed
  uint32_t itemsize;
  bool contiguous, readonly;
  // Only with PY_ARRAY_LAYOUT, or where the array is not contiguous.
  int ndim;
  int64_t shape[PL_MAX_DIMS], strides[PL_MAX_DIMS];  // strides in bytes
} py_array;

enum { PY_CALL_INLINE = 64, PY_CALL_PRODUCERS = 8 };

// Something to undo at the end of a call.
typedef struct {
  void (*undo)(void *context);  // NULL for a pinned DeviceBuffer
  void *context;
} py_pin;

typedef struct {
  pl_device *device;
  pl_stream *stream;
  pl_uses uses;
  py_pin *pins;
  uint32_t pin_count, capacity;  // of pins, resources and holds alike
  // Arrays that a dispatcher has read already, by argument, with NULL for the rest; or NULL.
  const py_array *const *known;
  PyObject *stream_object;  // a Stream, pinned
  // The library whose array was read last, which is asked for its current stream once a call.
  const void *library;
  bool on_library_stream;
  bool library_waits;  // by the rules of that array's protocol, its stream waits for our work in turn
  int capturing;       // -1 until someone has asked
  pl_resource *inline_resources[PY_CALL_INLINE];
  pl_hold inline_holds[PY_CALL_INLINE];
  py_pin inline_pins[PY_CALL_INLINE];
  pl_producer inline_producers[PY_CALL_PRODUCERS];
} py_call;

// `stream` is what the user passed, or NULL or None for the current one. With no `device` the call runs
// on that stream's device. End the call if, and only if, this succeeds.
int py_call_begin(py_call *call, pl_device *device, PyObject *stream);
void py_call_end(py_call *call);

// Ends the call, and gives None unless `result` is negative.
static inline PyObject *py_call_end_with_none(py_call *call, int result) {
  py_call_end(call);
  return result < 0 ? NULL : Py_NewRef(Py_None);
}

enum { PY_ARRAY_LAYOUT = 1, PY_ARRAY_KEPT = 2 };  // the caller keeps the call's last hold for longer

// Gives 1 if `object` is an array, which the call then uses, and 0 if it is none. Refuses memory that the
// call's device cannot reach, closed buffers and lazily conjugated or negated tensors.
int py_call_read_array(py_call *call, PyObject *object, int flags, py_array *array);

// Makes room for one more pin, resource and hold.
PL_COLD int py_call_grow(py_call *call);
static inline int py_call_reserve(py_call *call) {
  // The capacity is a power of two.
  return PL_LIKELY((call->pin_count | call->uses.resource_count | call->uses.hold_count) < call->capacity)
             ? 0
             : py_call_grow(call);
}

// For how many more pins, each with a resource, there is room now.
static inline uint32_t py_call_room(const py_call *call) {
  uint32_t resources = call->uses.resource_count;
  return call->capacity - (call->pin_count > resources ? call->pin_count : resources);
}

// The call uses `resource`, which the caller keeps alive until the end.
int py_call_use(py_call *call, pl_resource *resource);
// Runs `undo` at the end, with the GIL; or at once if this fails.
int py_call_defer(py_call *call, void (*undo)(void *), void *context);
// Keeps an object until the end, stealing the reference.
int py_call_keep(py_call *call, PyObject *object);
// Keeps `owner`, whose reference it steals, until the work is done.
int py_call_hold(py_call *call, PyObject *owner, size_t bytes);
// The same, but only until the work is queued: the owner's allocator is ordered with the call's stream.
int py_call_hold_until_queued(py_call *call, PyObject *owner);
// The work comes after what `producer` has queued. Takes the reference to it.
int py_call_follow(py_call *call, pl_stream *producer, bool hold_back);

// Work other than a kernel of ours.
int py_call_submit(py_call *call, pl_work work);

#endif
