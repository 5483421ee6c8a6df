#include "core/submit.h"

#include "core/batch.h"
#include "core/capture.h"
#include "core/holds.h"
#include "core/producer.h"

// What a piece of work is about to become.
typedef enum { QUEUED, HELD_BACK, CAPTURED } fate;

// Notes the work's number on each resource. False if there is one that this stream has not met.
static inline bool note_uses(pl_stream *stream, pl_resource *const *resources, size_t count,
                             uint64_t number) {
  for (size_t i = count; i--;) {
    pl_use *use = pl_resource_find_use(resources[i], stream);
    if (PL_UNLIKELY(!use)) return false;
    pl_store(use->number, number);
  }
  return true;
}

static PL_COLD pl_status introduce_all(pl_stream *stream, const pl_uses *uses) {
  for (uint32_t i = 0; i < uses->resource_count; i++) {
    if (!pl_resource_find_use(uses->resources[i], stream))
      PL_TRY(pl_resource_introduce(uses->resources[i], stream));
  }
  return PL_OK;
}

static inline pl_status admit(pl_stream *stream, pl_uses *uses, fate fate, uint64_t number) {
  if (PL_UNLIKELY(uses->hold_count)) PL_TRY(pl_holds_take(stream, uses, number));
  if (fate == HELD_BACK) return PL_OK;
  if (PL_UNLIKELY(stream->per_thread) && stream->fence_count) {
    PL_TRY(stream->device->backend->stream_wait_event(stream->device, stream->handle,
                                                      pl_fence_latest(stream)->event));
  }
  if (PL_LIKELY(!uses->producer_count)) return PL_OK;
  return pl_producers_await(stream, uses->producers, uses->producer_count, false);
}

static pl_status admit_captured(pl_stream *stream, const pl_uses *uses) {
  PL_TRY(pl_flush_locked(stream));  // refuses, if there is anything to flush
  return pl_producers_await(stream, uses->producers, uses->producer_count, true);
}

// Does all that comes before the work itself. If it succeeds the stream is locked. Whatever needs
// another stream is done with the lock released, after which the questions are asked again.
static PL_INLINE pl_status begin(pl_stream *stream, pl_uses *uses, const pl_launch *launch,
                                 const char *uncapturable, fate *fate) {
  PL_TRY(pl_device_check(stream->device));
  PL_TRY(pl_flush_entangled(stream));
  for (uint32_t i = 0; PL_UNLIKELY(i < uses->producer_count); i++) {
    if (pl_load(uses->producers[i].stream->batches)) PL_TRY(pl_flush(uses->producers[i].stream, NULL));
  }
  bool may_hold_back = launch && uses->in_batch;
  for (uint64_t kept_by = 0;;) {
    PL_TRY(pl_lock_unless_interrupted(&stream->lock));
    uint64_t capture;
    pl_status status = pl_capture_query(stream, &capture);
    if (PL_LIKELY(!status && !capture)) {
      *fate = may_hold_back && pl_batch_wants(stream, launch, uses) ? HELD_BACK : QUEUED;
      if (*fate == QUEUED && PL_UNLIKELY(pl_batch_holds_back(stream))) status = pl_flush_locked(stream);
      if (PL_LIKELY(!status)) {
        uint64_t number = pl_stream_take_number(stream);
        if (PL_UNLIKELY(!note_uses(stream, uses->resources, uses->resource_count, number))) {
          pl_unlock(&stream->lock);
          PL_TRY(introduce_all(stream, uses));
          may_hold_back = *fate == HELD_BACK;  // the number just spent would hide an idle stream
          continue;
        }
        status = admit(stream, uses, *fate, number);
      }
    } else if (!status && capture != kept_by) {
      pl_unlock(&stream->lock);
      if (uncapturable) return pl_fail_in_capture(uncapturable);
      PL_TRY(pl_capture_keep(stream, capture, uses));
      kept_by = capture;
      continue;
    } else if (!status) {
      *fate = CAPTURED;
      status = admit_captured(stream, uses);
    }
    if (PL_UNLIKELY(status)) pl_unlock(&stream->lock);
    return status;
  }
}

static inline pl_status finish(pl_stream *stream, const pl_uses *uses, fate fate, pl_status status) {
  if (PL_LIKELY(!status) && fate != HELD_BACK) {
    if (PL_UNLIKELY(uses->producer_count)) {
      status = pl_producers_hold_back(stream, uses->producers, uses->producer_count, fate == CAPTURED);
    }
    if (fate == QUEUED) {
      if (PL_UNLIKELY(stream->per_thread) && !status) status = pl_fence_record(stream);
      if (PL_UNLIKELY(stream->held_last)) pl_holds_tend(stream);
    }
  }
  pl_unlock(&stream->lock);
  return status;
}

pl_status pl_submit_launch(pl_stream *stream, const pl_launch *launch, pl_uses *uses) {
  fate fate = QUEUED;
  PL_TRY(begin(stream, uses, launch, NULL, &fate));
  pl_status status =
      fate == HELD_BACK ? pl_batch_add(stream, launch, uses) : pl_launch_plainly(stream, launch);
  return finish(stream, uses, fate, status);
}

static PL_DETOUR pl_status submit_in_full(pl_stream *stream, const pl_launch *launch, pl_resource **resources,
                                          size_t count) {
  return pl_submit_launch(stream, launch, &(pl_uses){resources, .resource_count = (uint32_t)count});
}

// With the lock held: whether `begin` would only number the work.
static inline bool has_nothing_to_mind(pl_stream *stream) {
  return !pl_stream_may_defer(stream) && PL_LIKELY(!pl_load(stream->device->lost)) &&
         PL_LIKELY(!pl_load(stream->device->entangled)) && PL_LIKELY(!pl_batch_holds_back(stream));
}

pl_status pl_submit_simple_launch(pl_stream *stream, const pl_launch *launch, pl_resource **resources,
                                  size_t count) {
  if (PL_UNLIKELY(!pl_try_lock(&stream->lock))) return submit_in_full(stream, launch, resources, count);
  if (!has_nothing_to_mind(stream) ||
      PL_UNLIKELY(!note_uses(stream, resources, count, pl_stream_take_number(stream)))) {
    pl_unlock(&stream->lock);
    return submit_in_full(stream, launch, resources, count);
  }
  return finish(stream, &(pl_uses){0}, QUEUED, pl_launch_plainly(stream, launch));
}

pl_status pl_submit(pl_stream *stream, pl_work work, pl_uses *uses) {
  pl_uses none = {0};
  if (!uses) uses = &none;
  fate fate = QUEUED;
  PL_TRY(begin(stream, uses, NULL, work.uncapturable, &fate));
  return finish(stream, uses, fate, work.queue(stream, work.context));
}

static pl_status queue_nothing(pl_stream *stream, void *context) { return PL_OK; }

pl_status pl_submit_nothing(pl_stream *stream, pl_uses *uses) {
  return pl_submit(stream, (pl_work){queue_nothing}, uses);
}
