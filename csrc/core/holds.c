#include "core/holds.h"

enum {
  OWNERS_PER_NODE = 60,
  // Asking the device costs a fraction of a launch, so it waits until this much memory is at stake.
  BYTES_WORTH_A_POLL = 1 << 20,
};

static bool has_room(const pl_owners *owners, const pl_uses *uses) {
  return owners && owners->capacity - owners->count >= uses->hold_count;
}

static pl_owners *create_for(const pl_uses *uses) {
  return pl_owners_create(uses->hold_count > OWNERS_PER_NODE ? uses->hold_count : OWNERS_PER_NODE);
}

static void take(pl_owners *owners, pl_hold *hold) {
  owners->items[owners->count++] = hold->owner;
  owners->bytes += hold->bytes;
  hold->owner = NULL;
}

pl_status pl_owners_reserve(pl_owners **owners, const pl_uses *uses) {
  if (!uses->hold_count || has_room(*owners, uses)) return PL_OK;
  pl_owners *node = create_for(uses);
  if (!node) return pl_fail_malloc();
  node->next = *owners;
  *owners = node;
  return PL_OK;
}

void pl_owners_take(pl_owners *owners, pl_uses *uses) {
  for (uint32_t i = 0; i < uses->hold_count; i++) {
    if (uses->holds[i].owner) take(owners, &uses->holds[i]);
  }
}

static bool is_fenced(pl_stream *stream, const pl_owners *owners) {
  pl_fence *latest = pl_fence_latest(stream);
  return pl_stream_reached(stream, owners->number) || (latest && latest->number >= owners->number);
}

static PL_DETOUR pl_status append_node(pl_stream *stream, const pl_uses *uses) {
  pl_owners *node = create_for(uses);
  if (!node) return pl_fail_malloc();
  if (stream->held_last) {
    stream->held_last->next = node;
  } else {
    stream->held_first = node;
    pl_stream_retain(stream);
    pl_store(stream->holds_owners, true);
    atomic_fetch_add(&stream->device->holding, 1);
  }
  stream->held_last = node;
  return PL_OK;
}

pl_status pl_holds_take(pl_stream *stream, pl_uses *uses, uint64_t number) {
  bool reserved = false;
  for (uint32_t i = 0; i < uses->hold_count; i++) {
    pl_hold *hold = &uses->holds[i];
    if (!hold->until_done || !hold->owner) continue;
    // A node that a fence covers takes no more, or it would never be done.
    if (!reserved && (!has_room(stream->held_last, uses) || is_fenced(stream, stream->held_last))) {
      PL_TRY(append_node(stream, uses));
    }
    reserved = true;
    take(stream->held_last, hold);
    stream->held_last->number = number;
  }
  return PL_OK;
}

PL_DETOUR void pl_holds_tend(pl_stream *stream) {
  pl_owners *last = stream->held_last;
  if (!last || is_fenced(stream, last)) return;
  bool due =
      last->bytes >= BYTES_WORTH_A_POLL || last->count >= OWNERS_PER_NODE / 2 ||
      (stream->held_first != last && pl_load(stream->durable) && !is_fenced(stream, stream->held_first));
  // A borrowed handle may be gone when we next look, so it gets its fence now.
  if (due || !pl_load(stream->durable)) (void)pl_fence_record(stream);
  if (due) pl_fences_poll(stream);
}

void pl_holds_release(pl_stream *stream) {
  if (!stream->held_first) return;
  while (stream->held_first && pl_stream_reached(stream, stream->held_first->number)) {
    pl_owners *done = stream->held_first;
    stream->held_first = done->next;
    done->next = NULL;
    pl_owners_drop(done);
  }
  if (stream->held_first) return;
  stream->held_last = NULL;
  pl_store(stream->holds_owners, false);
  atomic_fetch_sub(&stream->device->holding, 1);
  pl_stream_release(stream);  // never the last: whoever locked it has a reference
}

void pl_holds_collect(pl_device *device) {
  pl_stream **streams;
  size_t count;
  if (!pl_load(device->holding) || pl_streams_list(device, &streams, &count)) return;
  for (size_t i = 0; i < count; i++) {
    pl_stream *stream = streams[i];
    if (!pl_load(stream->holds_owners) || !pl_try_lock(&stream->lock)) continue;
    uint64_t number = stream->held_last ? stream->held_last->number : 0;
    pl_holds_release(stream);
    pl_unlock(&stream->lock);
    pl_stream_poll(stream, number);
  }
  pl_streams_release(streams, count);
}
