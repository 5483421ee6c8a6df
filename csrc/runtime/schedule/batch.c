#include "runtime/schedule/batch.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/schedule/footprint.h"
#include "runtime/timeline/capturing.h"
#include "runtime/timeline/fence.h"
#include "runtime/timeline/keepalive.h"
#include "runtime/timeline/producer.h"
#include "runtime/timeline/resource.h"

enum {
  // Longer groups keep the device waiting, and save little unless they have branches: each of those costs the
  // host a microsecond for each graph.
  GROUP_LENGTH = 64,
  LONG_GROUP_LENGTH = 128,
  LARGEST_PARAMS = 4096,
  MOST_ACCESSES = 1024,
  // After such a pause, or once the oldest launch has waited this long, the device is likely idle.
  PAUSE_NS = 60000,
  PATIENCE_NS = 400000,
  BRIEF_KERNEL_NS = 1600,
};

pl_status pl_batch_open(pl_stream *stream) {
  PL_TRY(pl_device_check(stream->device));
  PL_TRY(pl_lock_interruptibly(&stream->lock));
  if (!stream->batch && (stream->batch = calloc(1, sizeof(pl_batch))))
    pl_graph_cache_init(&stream->batch->graphs);
  pl_batch *batch = stream->batch;
  if (batch && !atomic_fetch_add(&stream->batches, 1)) {
    batch->group_boundary = batch->last_time = 0;
    batch->wants_long_group = false;
  }
  pl_unlock(&stream->lock);
  return batch ? PL_OK : pl_fail_malloc();
}

pl_status pl_batch_close(pl_stream *stream) {
  PL_TRY(pl_device_check(stream->device));
  // A thread that keeps the lock for long enough to interrupt this is queueing, and has flushed first.
  pl_status interrupted = pl_lock_interruptibly(&stream->lock);
  pl_status status = interrupted ? interrupted : pl_flush_locked(stream);
  atomic_fetch_sub(&stream->batches, 1);
  if (!interrupted) pl_unlock(&stream->lock);
  return status;
}

void pl_batch_destroy(pl_stream *stream) {
  if (!stream->batch) return;
  pl_graph_cache_clear(&stream->batch->graphs, stream->device);
  pl_pace_destroy(&stream->batch->pace, stream->device);
  pl_lanes_destroy(&stream->batch->lanes, stream->device);
  pl_owners_drop(stream->batch->owners);
  free(stream->batch);
}

void pl_batch_trim(pl_stream *stream) {
  if (pl_load(stream->device->lost) || !pl_try_lock(&stream->lock)) return;
  if (!pl_load(stream->batches) && !stream->deferred) {
    pl_batch_destroy(stream);
    stream->batch = NULL;
  }
  pl_unlock(&stream->lock);
}

void pl_batch_discard(pl_stream *stream) {
  pl_batch *batch = stream->batch;
  if (!batch) return;
  stream->deferred = batch->param_bytes = batch->access_count = batch->range_count = 0;
  batch->has_studied = batch->wants_long_group = false;
}

pl_status pl_queue_move(pl_stream *stream, void *move) {
  return stream->device->backend->transfers->move(stream->device, stream->handle, move);
}

static bool is_full(const pl_stream *stream) {
  return stream->deferred == PL_LONGEST_GROUP ||
         stream->batch->param_bytes > PL_BATCH_PARAM_BYTES - LARGEST_PARAMS ||
         stream->batch->access_count > PL_BATCH_ACCESSES - MOST_ACCESSES;
}

static PL_NOINLINE bool has_low_address(const pl_work *launch) {
  for (uint32_t end = sizeof(uint64_t); launch->kernel && end <= launch->param_bytes;
       end += sizeof(uint64_t)) {
    uint64_t word;
    memcpy(&word, (const char *)launch->params + end - sizeof word, sizeof word);
    bool untracked = pl_is_in_low_heap(word);
    for (uint32_t i = 0; untracked && i < launch->access_count; i++)
      untracked = word - launch->accesses[i].address >= launch->accesses[i].bytes;
    if (untracked) return true;
  }
  return false;
}

static bool is_private(const pl_stream *stream, const pl_work *launch) {
  bool reachable =
      launch->has_addresses || (PL_UNLIKELY(pl_device_is_cpu(stream->device)) && has_low_address(launch));
  for (const pl_access *access = launch->accesses; access < launch->accesses + launch->access_count; access++)
    reachable |= access->resource ? pl_load(access->resource->reachable) : access->bytes != 0;
  return !reachable;
}

// Any thread may be the one to flush.
static bool needs_this_thread(const pl_stream *stream, const pl_work *launch) {
  for (uint32_t i = 0; i < launch->producer_count; i++) {
    if (launch->producers[i].stream->thread) return true;
  }
  return stream->thread;
}

bool pl_batch_wants(pl_stream *stream, const pl_work *work, uint64_t capture) {
  if (!work->batch->exclusive && !is_private(stream, work)) return false;
  if (stream->confined || needs_this_thread(stream, work)) return false;
  if (work->kernel && (work->config.cooperative || work->config.pdl || work->param_bytes > LARGEST_PARAMS))
    return false;
  if (!pl_load(stream->batches) || work->access_count > MOST_ACCESSES) return false;
  if (is_full(stream)) return false;  // its flush has failed
  if (capture) return capture == stream->batch->capture && !work->producer_count;
  if (stream->batch->producer_count + work->producer_count > PL_BATCH_PRODUCERS) return false;
  if (!pl_stream_reached(stream, pl_load(stream->submitted))) return true;
  // An idle stream gets its work at once.
  if (!stream->batch->group_boundary && work->kernel) stream->batch->group_boundary = pl_node_shape(work);
  stream->batch->last_time = pl_rough_ns();
  return false;
}

static void set_needs_implicit_flush(pl_stream *stream, bool needs_implicit_flush) {
  if (pl_load(stream->needs_implicit_flush) == needs_implicit_flush) return;
  pl_store(stream->needs_implicit_flush, needs_implicit_flush);
  atomic_fetch_add(&stream->device->implicit_flushes, needs_implicit_flush ? 1 : -1);
}

static void add_producer(pl_stream *stream, pl_producer producer) {
  pl_batch *batch = stream->batch;
  uint32_t i = 0;
  while (i < batch->producer_count && batch->producers[i].stream != producer.stream) i++;
  if (i == batch->producer_count) {
    pl_stream_retain(producer.stream);
    batch->producers[batch->producer_count++] = producer;
  }
  batch->producers[i].waits |= producer.waits;
  if (producer.waits) set_needs_implicit_flush(stream, true);
}

// Groups end at the same point of a repeating sequence each time, so that they find their graphs: at the
// launch that ended the last group, or, in a period too long for that, at one chosen by its shape.
static bool ends_group(pl_stream *stream, uint64_t shape) {
  pl_batch *batch = stream->batch;
  if (!batch->group_boundary) batch->group_boundary = shape;
  size_t length = batch->wants_long_group ? LONG_GROUP_LENGTH : GROUP_LENGTH;
  if (stream->deferred < length) return false;
  if (shape != batch->group_boundary && stream->deferred < PL_LONGEST_GROUP &&
      (stream->deferred < 2 * length || shape % 16)) {
    return false;
  }
  batch->group_boundary = shape;
  return true;
}

// Keeps what a back end needs of the work, and gives its shape.
static uint64_t append(pl_batch *batch, size_t place, const pl_work *work, bool needs_accesses) {
  pl_work *node = &batch->group[place];
  const void *params = PL_LIKELY(work->kernel) ? work->params : work->command.context;
  node->kernel = work->kernel;
  if (PL_LIKELY(work->kernel)) node->config = work->config;
  node->param_bytes = PL_LIKELY(work->kernel) ? work->param_bytes : (uint32_t)pl_move_bytes(params);
  node->params = memcpy(batch->params + batch->param_bytes, params, node->param_bytes);
  batch->param_bytes += (node->param_bytes + 15) & ~15u;
  if (needs_accesses) {
    node->access_count = work->access_count;
    node->accesses =
        memcpy(batch->accesses + batch->access_count, work->accesses, work->access_count * sizeof(pl_access));
    batch->access_count += work->access_count;
  }

  uint64_t kernel_ns = batch->capture ? 0 : pl_pace_ns(&batch->pace);
  batch->footprints[place] =
      pl_footprint_of(work, batch->ranges + batch->range_count, PL_GROUP_RANGES - batch->range_count,
                      kernel_ns && kernel_ns < BRIEF_KERNEL_NS);
  batch->range_count += batch->footprints[place].use_count;
  if (work->kernel && pl_load(work->kernel->study)) {
    batch->has_studied = true;
  } else if (work->kernel) {
    pl_store(work->kernel->deferrals, pl_load(work->kernel->deferrals) + 1);
  }
  return batch->shapes[place] = pl_node_shape(node);
}

pl_status pl_batch_add(pl_stream *stream, pl_work *work) {
  pl_batch *batch = stream->batch;
  PL_TRY(pl_owners_reserve(&batch->owners, work));
  pl_keepalives_defer(stream, work, batch->owners, &batch->index);
  for (uint32_t i = 0; i < work->producer_count; i++) add_producer(stream, work->producers[i]);
  uint64_t shape = append(batch, stream->deferred++, work, pl_device_is_cpu(stream->device));
  if (PL_UNLIKELY(batch->capture)) {
    set_needs_implicit_flush(stream, true);  // no resource notes this use
    return is_full(stream) ? pl_flush_locked(stream) : PL_OK;
  }

  bool repeats = shape == batch->group_boundary;
  bool due = ends_group(stream, shape) || is_full(stream);
  // At this rate even the longest group fills before patience ends it at a point that is not repeated.
  bool is_quick = due && repeats &&
                  batch->last_time - batch->first_time < stream->deferred * (PATIENCE_NS / PL_LONGEST_GROUP);
  // The clock is not worth reading for a batch that may end after this launch.
  if (!due && (stream->deferred > 1 || batch->last_time)) {
    uint64_t now = pl_rough_ns();
    if (stream->deferred == 1 || !batch->last_time) batch->first_time = now;
    due = (batch->last_time && now - batch->last_time > PAUSE_NS) || now - batch->first_time > PATIENCE_NS;
    batch->last_time = now;
  }
  if (!due) {
    if (stream->implicit) set_needs_implicit_flush(stream, true);
    return PL_OK;
  }
  pl_status status = pl_flush_locked(stream);
  batch->wants_long_group = is_quick && batch->had_branches;
  batch->last_time = pl_rough_ns();
  return status;
}

// A capture is replayed at little cost to the host, and the simulator's checks are to see every branch.
static pl_status queue_group(pl_stream *stream) {
  pl_batch *batch = stream->batch;
  bool is_cached = stream->device->backend->cached_graphs && !batch->capture;
  pl_schedule_terms terms = {batch->has_studied, is_cached, pl_pace_ns(&batch->pace)};
  const pl_schedule *schedule = pl_schedule_group(&batch->memo, batch->footprints, stream->deferred, terms);
  if (!is_cached) return pl_lanes_queue(&batch->lanes, stream, batch->group, schedule, batch->ends_capture);
  size_t depth = batch->has_studied && pl_pace_begin(&batch->pace, stream, stream->deferred)
                     ? pl_schedule_depth(schedule)
                     : 0;
  PL_TRY(pl_graph_cache_launch(&batch->graphs, stream, batch->group, batch->shapes, batch->footprints,
                               schedule, &batch->had_branches));
  if (depth) pl_pace_end(&batch->pace, stream, stream->deferred, depth);
  return PL_OK;
}

PL_NOINLINE pl_status pl_flush_locked(pl_stream *stream) {
  if (!stream->deferred) return PL_OK;
  pl_batch *batch = stream->batch;
  uint64_t capture = 0;
  if (!batch->capture) PL_TRY(pl_capture_query(stream, &capture));
  if (capture) {
    return pl_fail(PL_IN_CAPTURE,
                   "a capture began while a batch held launches back: call batch.flush() before it");
  }
  // A failure here loses no launch, and the device reports whatever it leads to.
  pl_status status = pl_producers_await(stream, batch->producers, batch->producer_count, false);
  if (pl_profiled) pl_range_push_group(batch->group, stream->deferred);
  pl_status launched = queue_group(stream);
  if (pl_profiled) pl_range_pop(PL_OWN_RANGE);
  status = launched ? launched : status;
  if (!status) status = pl_producers_follow(stream, batch->producers, batch->producer_count, false);

  while (batch->producer_count) pl_stream_release(batch->producers[--batch->producer_count].stream);
  pl_batch_discard(stream);
  if (batch->owners) batch->index = (pl_owner_index){0};
  pl_owners_drop(batch->owners);
  batch->owners = NULL;
  set_needs_implicit_flush(stream, false);
  if (!status && !batch->capture) {
    if (stream->fence_wanted) (void)pl_fence_record(stream);
    stream->fence_wanted = false;
    pl_keepalives_tend(stream);
  }
  return status;
}

PL_NOINLINE pl_status pl_flush(pl_stream *stream, uint64_t *number) {
  PL_TRY(pl_device_check(stream->device));
  PL_TRY(pl_lock_interruptibly(&stream->lock));
  pl_status status = pl_flush_locked(stream);
  if (number) *number = pl_stream_take_number(stream);
  pl_unlock(&stream->lock);
  return status;
}

pl_status pl_flush_others(pl_device *device, const pl_stream *except) {
  pl_stream **streams;
  size_t count;
  PL_TRY(pl_streams_list(device, &streams, &count));
  pl_status status = PL_OK;
  for (size_t i = 0; i < count && !status; i++) {
    if (streams[i] != except && pl_load(streams[i]->needs_implicit_flush))
      status = pl_flush(streams[i], NULL);
  }
  pl_streams_release(streams, count);
  return status;
}

pl_status pl_batches_forget_graphs(pl_device *device) {
  pl_stream **streams;
  size_t count;
  PL_TRY(pl_streams_list(device, &streams, &count));
  for (size_t i = 0; i < count; i++) {
    pl_lock(&streams[i]->lock);
    if (streams[i]->batch) pl_graph_cache_clear(&streams[i]->batch->graphs, device);
    pl_unlock(&streams[i]->lock);
  }
  pl_streams_release(streams, count);
  return PL_OK;
}
