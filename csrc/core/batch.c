#include "core/batch.h"

#include <stdlib.h>
#include <string.h>

#include "core/capture.h"
#include "core/holds.h"
#include "core/producer.h"

enum {
  // Longer groups save little more, and keep the device waiting.
  GROUP_LENGTH = 64,
  LARGEST_PARAMS = 4096,
  // After such a pause, or once the oldest launch has waited this long, the device is likely idle.
  PAUSE_NS = 60000,
  PATIENCE_NS = 400000,
};

pl_status pl_batch_open(pl_stream *stream) {
  PL_TRY(pl_device_check(stream->device));
  pl_lock(&stream->lock);
  if (!stream->batch && (stream->batch = calloc(1, sizeof(pl_batch)))) pl_chains_init(&stream->batch->chains);
  pl_batch *batch = stream->batch;
  int open = pl_load(stream->batches);
  if (batch && !open) batch->anchor = batch->last_time = 0;
  if (batch) pl_store(stream->batches, open + 1);
  pl_unlock(&stream->lock);
  return batch ? PL_OK : pl_fail_malloc();
}

pl_status pl_batch_close(pl_stream *stream) {
  PL_TRY(pl_device_check(stream->device));
  pl_lock(&stream->lock);
  pl_status status = pl_flush_locked(stream);
  pl_store(stream->batches, pl_load(stream->batches) - 1);
  pl_unlock(&stream->lock);
  return status;
}

void pl_batch_destroy(pl_stream *stream) {
  if (!stream->batch) return;
  pl_chains_clear(&stream->batch->chains, stream->device);
  pl_owners_drop(stream->batch->owners);
  free(stream->batch);
}

void pl_batch_trim(pl_stream *stream) {
  if (pl_load(stream->device->lost) || !pl_try_lock(&stream->lock)) return;
  if (!pl_load(stream->batches) && !pl_batch_holds_back(stream)) {
    pl_batch_destroy(stream);
    stream->batch = NULL;
  }
  pl_unlock(&stream->lock);
}

void pl_batch_discard(pl_stream *stream) {
  if (stream->batch) stream->batch->count = stream->batch->param_bytes = 0;
}

static bool is_full(const pl_batch *batch) {
  return batch->count == PL_CHAIN_LONGEST || batch->param_bytes > PL_BATCH_PARAM_BYTES - LARGEST_PARAMS;
}

bool pl_batch_wants(pl_stream *stream, const pl_launch *launch, const pl_uses *uses) {
  const pl_config *config = &launch->config;
  if (config->cluster[0] || config->cooperative || config->pdl || launch->kernel->required_cluster[0])
    return false;
  if (launch->param_bytes > LARGEST_PARAMS || stream->per_thread || !pl_load(stream->batches)) return false;
  if (is_full(stream->batch)) return false;  // its flush has failed
  if (stream->batch->producer_count + uses->producer_count > PL_BATCH_PRODUCERS) return false;
  if (!pl_stream_reached(stream, pl_load(stream->submitted))) return true;
  // An idle stream gets its work at once.
  if (!stream->batch->anchor) stream->batch->anchor = pl_launch_shape(launch);
  stream->batch->last_time = pl_now_ns();
  return false;
}

static void entangle(pl_stream *stream, bool entangled) {
  if (pl_load(stream->entangled) == entangled) return;
  pl_store(stream->entangled, entangled);
  atomic_fetch_add(&stream->device->entangled, entangled ? 1 : -1);
}

static void add_producer(pl_stream *stream, pl_producer producer) {
  pl_batch *batch = stream->batch;
  uint32_t i = 0;
  while (i < batch->producer_count && batch->producers[i].stream != producer.stream) i++;
  if (i == batch->producer_count) {
    pl_stream_retain(producer.stream);
    batch->producers[batch->producer_count++] = producer;
  }
  batch->producers[i].hold_back |= producer.hold_back;
  if (producer.hold_back) entangle(stream, true);
}

// Groups end at the same point of a repeating sequence each time, so that they find their chains: at the
// launch that ended the last group, or, in a period too long for that, at one chosen by its shape.
static bool ends_group(pl_batch *batch, uint64_t shape) {
  if (!batch->anchor) batch->anchor = shape;
  if (batch->count < GROUP_LENGTH) return false;
  if (shape != batch->anchor && batch->count < PL_CHAIN_LONGEST &&
      (batch->count < 2 * GROUP_LENGTH || shape % 16)) {
    return false;
  }
  batch->anchor = shape;
  return true;
}

pl_status pl_batch_add(pl_stream *stream, const pl_launch *launch, pl_uses *uses) {
  pl_batch *batch = stream->batch;
  PL_TRY(pl_owners_reserve(&batch->owners, uses));
  pl_owners_take(batch->owners, uses);
  for (uint32_t i = 0; i < uses->producer_count; i++) add_producer(stream, uses->producers[i]);

  uint64_t shape = batch->shapes[batch->count] = pl_launch_shape(launch);
  pl_launch *held = &batch->launches[batch->count++];
  *held = *launch;
  held->params = memcpy(batch->params + batch->param_bytes, launch->params, launch->param_bytes);
  batch->param_bytes += (launch->param_bytes + 15) & ~15u;

  bool due = ends_group(batch, shape) || is_full(batch);
  // The clock is not worth reading for a batch that may end after this launch.
  if (!due && (batch->count > 1 || batch->last_time)) {
    uint64_t now = pl_now_ns();
    if (batch->count == 1 || !batch->last_time) batch->first_time = now;
    due = (batch->last_time && now - batch->last_time > PAUSE_NS) || now - batch->first_time > PATIENCE_NS;
    batch->last_time = now;
  }
  if (!due) {
    if (stream->implicit) entangle(stream, true);
    return PL_OK;
  }
  pl_status status = pl_flush_locked(stream);
  batch->last_time = pl_now_ns();
  return status;
}

PL_DETOUR pl_status pl_flush_locked(pl_stream *stream) {
  if (!pl_batch_holds_back(stream)) return PL_OK;
  pl_batch *batch = stream->batch;
  uint64_t capture;
  PL_TRY(pl_capture_query(stream, &capture));
  if (capture) {
    return pl_fail(PL_FAILED,
                   "a capture began while a batch held launches back: call batch.flush() before it");
  }
  // A failure here loses no launch, and the device reports whatever it leads to.
  pl_status status = pl_producers_await(stream, batch->producers, batch->producer_count, false);
  pl_status launched = pl_chains_launch(&batch->chains, stream, batch->launches, batch->shapes, batch->count);
  status = launched ? launched : status;
  if (!status) status = pl_producers_hold_back(stream, batch->producers, batch->producer_count, false);

  while (batch->producer_count) pl_stream_release(batch->producers[--batch->producer_count].stream);
  batch->count = batch->param_bytes = 0;
  pl_owners_drop(batch->owners);
  batch->owners = NULL;
  entangle(stream, false);
  if (!status) {
    if (batch->fence_wanted) (void)pl_fence_record(stream);
    batch->fence_wanted = false;
    pl_holds_tend(stream);
  }
  return status;
}

PL_DETOUR pl_status pl_flush(pl_stream *stream, uint64_t *number) {
  PL_TRY(pl_device_check(stream->device));
  PL_TRY(pl_lock_unless_interrupted(&stream->lock));
  pl_status status = pl_flush_locked(stream);
  if (number) *number = pl_stream_take_number(stream);
  pl_unlock(&stream->lock);
  return status;
}

pl_status pl_flush_others(pl_stream *stream) {
  pl_stream **streams;
  size_t count;
  PL_TRY(pl_streams_list(stream->device, &streams, &count));
  pl_status status = PL_OK;
  for (size_t i = 0; i < count && !status; i++) {
    if (streams[i] != stream && pl_load(streams[i]->entangled)) status = pl_flush(streams[i], NULL);
  }
  pl_streams_release(streams, count);
  return status;
}

pl_status pl_batches_forget_chains(pl_device *device) {
  pl_stream **streams;
  size_t count;
  PL_TRY(pl_streams_list(device, &streams, &count));
  for (size_t i = 0; i < count; i++) {
    pl_lock(&streams[i]->lock);
    if (streams[i]->batch) pl_chains_clear(&streams[i]->batch->chains, device);
    pl_unlock(&streams[i]->lock);
  }
  pl_streams_release(streams, count);
  return PL_OK;
}
