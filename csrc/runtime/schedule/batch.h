// Deferring a stream's launches and moves, and deciding where a group of them ends.
//
// The stream's lock guards its batch. Deferred launches have their numbers and their uses are noted, so to
// all else they are queued work that is not done; whatever could observe the order flushes them first. Other
// libraries flush nothing, so only an exclusive batch defers work on memory that they can reach.
//
// In a capture that is scheduled, what is deferred has no number: it is kept by the graph, and is flushed
// into it.
#pragma once

#include "runtime/schedule/cached_graph.h"
#include "runtime/schedule/memo.h"
#include "runtime/schedule/pace.h"

enum { PL_BATCH_PARAM_BYTES = 64 << 10, PL_BATCH_ACCESSES = 4096, PL_BATCH_PRODUCERS = 8 };

typedef struct pl_batch {
  uint32_t param_bytes, access_count, range_count, producer_count;
  bool has_studied;         // of a kernel that is deferred
  bool had_branches;        // the last group's graph
  bool wants_long_group;    // since that also filled quickly, and ended where the one before it did
  bool ends_capture;        // nothing comes after the group
  uint64_t capture;         // that is scheduled, or 0
  uint64_t group_boundary;  // the shape of the launch that ends a group, or 0
  uint64_t first_time, last_time;
  pl_owners *owners;  // kept until the flush
  pl_owner_index index;
  pl_producer producers[PL_BATCH_PRODUCERS];
  pl_graph_cache graphs;
  pl_lanes lanes;
  pl_pace pace;
  pl_schedule_memo memo;
  pl_work group[PL_LONGEST_GROUP];
  pl_footprint footprints[PL_LONGEST_GROUP];
  pl_range_use ranges[PL_GROUP_RANGES];
  uint64_t shapes[PL_LONGEST_GROUP];
  pl_access accesses[PL_BATCH_ACCESSES];
  _Alignas(16) unsigned char params[PL_BATCH_PARAM_BYTES];
} pl_batch;

pl_status pl_batch_open(pl_stream *stream);
// Flushes. The batch is closed also if that fails.
pl_status pl_batch_close(pl_stream *stream);
void pl_batch_destroy(pl_stream *stream);
// Frees the graphs and all else, unless they are in use. A buffer can keep its stream long after the last
// batch.
void pl_batch_trim(pl_stream *stream);

// Queues what is deferred. `*number`, if asked for, then stands for work that is all queued.
pl_status pl_flush(pl_stream *stream, uint64_t *number);
PL_COLD pl_status pl_flush_others(pl_device *device, const pl_stream *except);
// Flushes the streams that `stream` might be ordered after without anyone having said so.
static inline pl_status pl_flush_implicit(pl_stream *stream) {
  return PL_UNLIKELY(pl_load(stream->device->implicit_flushes) > (int)pl_load(stream->needs_implicit_flush))
             ? pl_flush_others(stream->device, stream)
             : PL_OK;
}
// Drops every cached graph, since they point into modules.
pl_status pl_batches_forget_graphs(pl_device *device);

// The rest need the stream's lock.

// The command for a copy or a fill on the device, which a batch may defer. Its context is a pl_move.
pl_status pl_queue_move(pl_stream *stream, void *move);
static inline bool pl_is_deferrable(const pl_work *work) {
  return work->batch && (work->kernel || work->command.queue == pl_queue_move);
}
// Forgets the launches that are deferred.
void pl_batch_discard(pl_stream *stream);
// `capture` is the one that the stream is in, or 0.
bool pl_batch_wants(pl_stream *stream, const pl_work *work, uint64_t capture);
pl_status pl_batch_add(pl_stream *stream, pl_work *work);
pl_status pl_flush_locked(pl_stream *stream);
