// A stream numbers its work, so that "is this done?" is a comparison and needs an event only on demand.
#ifndef PL_CORE_STREAM_H
#define PL_CORE_STREAM_H

#include "core/device.h"
#include "core/garbage.h"

enum { PL_FENCE_COUNT = 8 };

// An event that was recorded after all work up to `number`.
typedef struct {
  pl_native_event *event;
  uint64_t number;
} pl_fence;

struct pl_stream {
  pl_device *device;
  pl_native_stream *handle;
  _Atomic uint64_t submitted;  // the number of the latest work, held back or not
  _Atomic uint64_t completed;  // work up to this number is known to be done
  _Atomic size_t references;
  _Atomic bool exposed;  // someone else may be capturing it
  _Atomic bool durable;  // the handle is known to be valid, so we may use it unasked
  _Atomic bool closed;   // we destroyed the handle, after a last fence
  _Atomic int batches;   // open batches, on all threads
  bool implicit;         // the default stream, or ordered with it
  bool per_thread;

  pl_mutex lock;                    // guards the next group, and is held while work is handed to the back end
  pl_fence fences[PL_FENCE_COUNT];  // a ring, oldest first
  unsigned first_fence, fence_count;
  struct pl_batch *batch;
  _Atomic(struct pl_slots *) slots;
  pl_owners *held_first, *held_last;  // kept until their work is done, oldest first
  _Atomic bool holds_owners;

  // Guarded by the device's lock.
  pl_list link;
  size_t users;
  bool owned;
  pl_owners *owner;  // the object that a borrowed handle belongs to
};

// A reference keeps the bookkeeping alive. A user, which is a reference too, also keeps an owned handle.
static inline void pl_stream_retain(pl_stream *stream) { atomic_fetch_add(&stream->references, 1); }
void pl_stream_release(pl_stream *stream);
pl_status pl_stream_add_user(pl_stream *stream);
// The reference stays with the caller.
pl_status pl_stream_drop_user(pl_stream *stream);

// The new stream has one user.
pl_status pl_stream_create(pl_device *device, int priority, pl_stream **stream);
pl_status pl_stream_create_default(pl_device *device);
// A reference to the one state of `handle`, where 0 is the default stream. It may be another device's.
pl_status pl_stream_borrow(pl_device *device, uintptr_t handle, pl_stream **stream);
// We destroy the handle after the last user.
pl_status pl_stream_take_ownership(pl_stream *stream);
// Keeps the object that the handle belongs to. Takes `*owner`, leaving NULL, if the stream needs one.
pl_status pl_stream_keep_owner(pl_stream *stream, void **owner);
// The handle as other libraries spell it. They may capture the stream from now on.
uintptr_t pl_stream_expose(pl_stream *stream);

// References to all of the device's streams, to give back with pl_streams_release.
pl_status pl_streams_list(pl_device *device, pl_stream ***streams, size_t *count);
void pl_streams_release(pl_stream **streams, size_t count);

// Waits for everything queued, other libraries' work too; or, with `done`, only asks.
pl_status pl_stream_synchronize(pl_stream *stream, bool *done);

#endif
