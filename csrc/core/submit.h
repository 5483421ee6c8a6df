// The one way in which work reaches a stream. Batches, captures and lifetimes all hang on it.
#ifndef PL_CORE_SUBMIT_H
#define PL_CORE_SUBMIT_H

#include "core/resource.h"

// Another library's array. The stream takes the owner, leaving NULL, if it needs it after the call.
typedef struct {
  void *owner;
  size_t bytes;
  bool until_done;  // false if its allocator is ordered with this stream
} pl_hold;

// A stream on which another library makes the contents of an array.
typedef struct {
  pl_stream *stream;
  bool hold_back;  // it waits for our work in turn
} pl_producer;

// What one piece of work touches. The caller keeps all of it alive during the call.
typedef struct {
  pl_resource **resources;
  pl_hold *holds;
  pl_producer *producers;
  uint32_t resource_count, hold_count, producer_count;
  bool in_batch;  // the calling thread has a batch open on the stream
} pl_uses;

// The configuration has been prepared, and `uses` includes the kernel's module.
pl_status pl_submit_launch(pl_stream *stream, const pl_launch *launch, pl_uses *uses);

// False if a launch is sure to be queued at once, and neither held back nor captured.
static inline bool pl_stream_may_defer(pl_stream *stream) {
  return PL_UNLIKELY(pl_load(stream->batches)) || PL_UNLIKELY(pl_load(stream->exposed));
}
// pl_submit_launch for a thread with no batch on the stream, and a launch that uses only `resources`.
pl_status pl_submit_simple_launch(pl_stream *stream, const pl_launch *launch, pl_resource **resources,
                                  size_t count);

// Any other work: `queue` is called with the stream's lock held, after all that was held back.
typedef struct {
  pl_status (*queue)(pl_stream *stream, void *context);
  void *context;
  const char *uncapturable;  // what to call the work if a capture must refuse it, else NULL
} pl_work;

// `uses` may be NULL.
pl_status pl_submit(pl_stream *stream, pl_work work, pl_uses *uses);

// Queues nothing, but flushes, orders and notes the uses.
pl_status pl_submit_nothing(pl_stream *stream, pl_uses *uses);

#endif
