// Captures and graphs. A graph runs its tasks in the order of their capture, which satisfies every
// dependency between its streams.
#ifndef PL_HOST_CAPTURE_H
#define PL_HOST_CAPTURE_H

#include "host/stream.h"

// What an event that was recorded during a capture stands for. Otherwise `capture_id` is 0.
typedef struct {
  uint64_t capture_id;
  size_t position;
} pl_host_capture_point;

// Takes the task, and queues or captures it. It may run any number of times.
pl_status pl_host_submit(pl_native_stream *stream, pl_host_task *task);

// Whether a short task may as well be done by the caller, which saves waking a thread.
static inline bool pl_host_can_run_now(pl_native_stream *stream) {
  return !pl_load(stream->capture) && pl_host_stream_is_idle(stream);
}

// Both with the state lock held. To wait, the stream or the point must be in a capture.
pl_host_capture_point pl_host_capture_mark(pl_native_stream *stream);
pl_status pl_host_capture_wait(pl_native_stream *stream, pl_host_capture_point point);

pl_status pl_host_capture_begin(pl_device *device, pl_native_stream *stream);
pl_status pl_host_capture_end(pl_device *device, pl_native_stream *stream, pl_native_graph **graph);
pl_status pl_host_capture_query(pl_device *device, pl_native_stream *stream, uint64_t *id);
pl_status pl_host_graph_launch(pl_device *device, pl_native_stream *stream, pl_native_graph *graph);
void pl_host_graph_destroy(pl_device *device, pl_native_graph *graph);

#endif
