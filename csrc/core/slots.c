// A slot is rewritten by a copy on its own stream, so all earlier work that reads it comes first. Pins cover
// the work that has the address but is not queued yet.
#include "core/slots.h"

#include <stdlib.h>
#include <string.h>

#include "core/tensor_map.h"

enum { SLOT_COUNT = 1024, BUCKET_COUNT = 2 * SLOT_COUNT };

struct pl_slot {
  unsigned char encoded[PL_TENSOR_MAP_BYTES];  // what the upload reads, so it stays until that is done
  uint64_t uploaded;                           // the stream's number for the upload
  pl_slot **bucket, *next;                     // no bucket while the slot is empty
  _Atomic unsigned pins;
};

struct pl_slots {
  pl_mutex lock;  // guards the rest, and comes before the stream's
  pl_block *block;
  size_t hand;  // the slot that was written longest ago
  pl_slot *buckets[BUCKET_COUNT];
  pl_slot slots[SLOT_COUNT];
};

// Descriptors have a pool of their own, so that they count against none of the user's.
static pl_status descriptor_pool(pl_device *device, pl_pool **pool) {
  *pool = pl_load(device->descriptor_pool);
  if (*pool) return PL_OK;
  pl_pool *made;
  PL_TRY(pl_pool_create(device, 0, SIZE_MAX, &made));
  if (atomic_compare_exchange_strong(&device->descriptor_pool, pool, made))
    *pool = made;
  else
    pl_pool_drop(made);
  return PL_OK;
}

// A block that any stream may use at once, and that keeps none of the user's streams alive.
static pl_status allocate(pl_device *device, size_t size, pl_block **block) {
  pl_pool *pool;
  pl_stream *side;
  PL_TRY(descriptor_pool(device, &pool));
  PL_TRY(pl_device_side_stream(device, &side));
  PL_TRY(pl_pool_allocate(pool, side, size, block));
  pl_status status = pl_resource_join(&(*block)->resource, NULL);
  if (status) pl_resource_release(&(*block)->resource);
  return status;
}

pl_status pl_descriptor_block_create(pl_device *device, const void *encoded, pl_block **block) {
  PL_TRY(allocate(device, PL_TENSOR_MAP_BYTES, block));
  pl_location target = {device, (*block)->address}, source = {NULL, (uintptr_t)encoded};
  pl_status status = device->backend->copy_now(device, target, source, PL_TENSOR_MAP_BYTES);
  if (status) pl_resource_release(&(*block)->resource);
  return status;
}

void pl_slots_destroy(struct pl_slots *table) {
  if (!table) return;
  pl_resource_release(&table->block->resource);
  free(table);
}

static pl_status table_of(pl_stream *stream, struct pl_slots **table) {
  *table = pl_load(stream->slots);
  if (PL_LIKELY(*table)) return PL_OK;
  struct pl_slots *made = calloc(1, sizeof *made);
  if (!made) return pl_fail_malloc();
  pl_mutex_init(&made->lock);
  pl_status status = allocate(stream->device, (size_t)SLOT_COUNT * PL_TENSOR_MAP_BYTES, &made->block);
  if (status)
    free(made);
  else if (atomic_compare_exchange_strong(&stream->slots, table, made))
    *table = made;
  else
    pl_slots_destroy(made);
  return status;
}

static pl_slot **bucket_of(struct pl_slots *table, const void *encoded) {
  return &table->buckets[pl_hash_bytes(encoded, PL_TENSOR_MAP_BYTES) % BUCKET_COUNT];
}

static uintptr_t address_of(const struct pl_slots *table, const pl_slot *slot) {
  return table->block->address + (slot - table->slots) * PL_TENSOR_MAP_BYTES;
}

static void forget(pl_slot *slot) {
  if (!slot->bucket) return;
  pl_slot **link = slot->bucket;
  while (*link != slot) link = &(*link)->next;
  *link = slot->next;
  slot->bucket = NULL;
}

// Moves the hand to a slot that is not pinned.
static pl_status find_victim(struct pl_slots *table, pl_slot **victim) {
  for (size_t tried = 0; tried < SLOT_COUNT; tried++, table->hand = (table->hand + 1) % SLOT_COUNT) {
    *victim = &table->slots[table->hand];
    if (!pl_load((*victim)->pins)) return PL_OK;
  }
  return pl_fail(
      PL_INVALID,
      "launches on one stream can be passing at most %d different descriptors by pointer at a time",
      SLOT_COUNT);
}

static pl_status queue_upload(pl_stream *stream, void *context) {
  const pl_slot *slot = context;
  pl_device *device = stream->device;
  pl_location target = {device, address_of(pl_load(stream->slots), slot)},
              source = {NULL, (uintptr_t)slot->encoded};
  return device->backend->copy(device, stream->handle, target, source, PL_TENSOR_MAP_BYTES);
}

static pl_status fill(pl_stream *stream, pl_slot *slot, pl_slot **bucket, const void *encoded,
                      pl_hold *anchor) {
  forget(slot);
  memcpy(slot->encoded, encoded, sizeof slot->encoded);
  pl_uses uses = {.holds = anchor, .hold_count = 1};
  pl_status status = pl_submit(stream, (pl_work){queue_upload, slot, "uploading a descriptor"}, &uses);
  slot->uploaded = pl_load(stream->submitted);
  if (status) return status;
  slot->bucket = bucket;
  slot->next = *bucket;
  *bucket = slot;
  return PL_OK;
}

// With the lock held. Pins nothing, and gives the number to wait for, if every slot is still being uploaded.
static pl_status try_pin(pl_stream *stream, struct pl_slots *table, const void *encoded, pl_hold *anchor,
                         pl_slot **pinned, uint64_t *awaited) {
  pl_slot **bucket = bucket_of(table, encoded), *slot = *bucket;
  while (slot && memcmp(slot->encoded, encoded, sizeof slot->encoded) != 0) slot = slot->next;
  if (!slot) {
    PL_TRY(find_victim(table, &slot));
    *awaited = slot->uploaded;
    if (!pl_stream_reached(stream, slot->uploaded)) return PL_OK;
    PL_TRY(fill(stream, slot, bucket, encoded, anchor));
    table->hand = (table->hand + 1) % SLOT_COUNT;
  }
  atomic_fetch_add(&slot->pins, 1);
  *pinned = slot;
  return PL_OK;
}

pl_status pl_slot_pin(pl_stream *stream, const void *encoded, pl_hold *anchor, pl_slot **slot,
                      uintptr_t *address) {
  struct pl_slots *table;
  PL_TRY(table_of(stream, &table));
  for (*slot = NULL;;) {
    uint64_t awaited = 0;
    pl_lock(&table->lock);
    pl_this_thread()->deaf = true;
    pl_status status = try_pin(stream, table, encoded, anchor, slot, &awaited);
    pl_this_thread()->deaf = false;
    pl_unlock(&table->lock);
    if (status) return status;
    if (*slot) break;
    PL_TRY(pl_stream_await(stream, awaited));
  }
  *address = address_of(table, *slot);
  return PL_OK;
}

void pl_slot_unpin(pl_slot *slot) { atomic_fetch_sub(&slot->pins, 1); }
