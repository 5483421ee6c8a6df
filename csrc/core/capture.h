// Captures, ours and other libraries', and the graphs that ours become. Each keeps what its work uses.
#ifndef PL_CORE_CAPTURE_H
#define PL_CORE_CAPTURE_H

#include "core/submit.h"

typedef struct pl_graph pl_graph;

// The id of the capture that the stream is in, or 0. Only a stream that others know is asked.
static inline pl_status pl_capture_query(pl_stream *stream, uint64_t *id) {
  *id = 0;
  return pl_load(stream->exposed) ? stream->device->backend->capture_query(stream->device, stream->handle, id)
                                  : PL_OK;
}
pl_status pl_stream_is_capturing(pl_stream *stream, bool *capturing);
// Whether we may queue something of our own accord. A capture of any blocking stream forbids the default one.
bool pl_stream_is_undisturbed(pl_stream *stream);

// Both fail before the driver is asked, which leaves the capture unharmed.
PL_COLD pl_status pl_fail_in_capture(const char *action);
pl_status pl_refuse_in_capture(pl_stream *stream, const char *action);

// With no lock held: the capture `id`, which `stream` is in, keeps all of `uses`.
pl_status pl_capture_keep(pl_stream *stream, uint64_t id, pl_uses *uses);

// With no lock held: the capture that `stream` has joined keeps it from being destroyed.
pl_status pl_capture_keep_stream(pl_stream *stream, uint64_t id);

// Refuses the streams that cannot be captured.
pl_status pl_capture_check(const pl_stream *stream);
// The graph has one reference, which the caller releases through pl_graph_resource after ending it.
pl_status pl_capture_begin(pl_stream *stream, pl_graph **graph);
pl_status pl_capture_end(pl_stream *stream, pl_graph *graph);
// In a forked child, which has only the calling thread: ends the captures that others began.
void pl_captures_end_others(pl_device *device);
pl_resource *pl_graph_resource(pl_graph *graph);
pl_status pl_graph_launch(pl_graph *graph, pl_stream *stream);

#endif
