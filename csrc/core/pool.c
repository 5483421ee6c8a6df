#include "core/pool.h"

#include <stdlib.h>

#include "core/capture.h"
#include "core/holds.h"

enum {
  BUCKET_COUNT = 512,
  MOST_CACHED_BLOCKS = 4096,
  // The pool keeps at most its peak, plus this share of it or this many bytes.
  SPARE_DIVISOR = 16,
  LEAST_SPARE_BYTES = 256 << 10,
  // How many blocks that are still in use one allocation looks at.
  POLLS_PER_ALLOCATION = 4,
};

struct pl_pool {
  pl_device *device;
  size_t max_size;
  _Atomic(pl_native_arena *) arena;
  size_t references;  // its owner and its blocks; like `link`, guarded by the device's lock
  pl_list link;

  pl_mutex lock;  // guards the rest; nothing is locked under it
  size_t allocated, peak;
  size_t kept;  // bytes in `cached` and `pending`
  size_t cached_count;
  bool dropped;
  pl_list outstanding;
  pl_list cached;   // free for their home stream, least recently freed first
  pl_list pending;  // free, but other streams may still be using them
  pl_list buckets[BUCKET_COUNT];
};

// How far an eviction goes with a block that is still in use.
typedef enum { IF_CONVENIENT, WITHIN_LIMIT, COMPLETELY } urgency;

static pl_block *block_of(pl_list *link) { return PL_CONTAINER(link, pl_block, resource.link); }

static pl_list *bucket_of(pl_pool *pool, const pl_stream *stream, size_t size) {
  return &pool->buckets[pl_hash_mix((uintptr_t)stream, size) % BUCKET_COUNT];
}

static void release_pool(pl_pool *pool) {
  pl_device *device = pool->device;
  pl_lock(&device->lock);
  bool last = --pool->references == 0;
  if (last) pl_list_remove(&pool->link);
  pl_unlock(&device->lock);
  if (!last) return;
  if (pl_load(pool->arena)) device->backend->arena_destroy(device, pl_load(pool->arena));
  free(pool);
}

static pl_status open_arena(pl_pool *pool, size_t initial_size) {
  pl_native_arena *arena, *none = NULL;
  if (pl_load(pool->arena)) return PL_OK;
  PL_TRY(pool->device->backend->arena_create(pool->device, initial_size, &arena));
  if (!atomic_compare_exchange_strong(&pool->arena, &none, arena))
    pool->device->backend->arena_destroy(pool->device, arena);
  return PL_OK;
}

pl_status pl_pool_create(pl_device *device, size_t initial_size, size_t max_size, pl_pool **made) {
  PL_TRY(pl_device_check(device));
  if (initial_size > max_size) {
    return pl_fail(PL_INVALID, "initial_size %zu is above max_size %zu", initial_size, max_size);
  }
  pl_pool *pool = calloc(1, sizeof *pool);
  if (!pool) return pl_fail_malloc();
  pool->device = device;
  pool->max_size = max_size;
  pool->references = 1;
  pl_mutex_init(&pool->lock);
  pl_list_init(&pool->outstanding);
  pl_list_init(&pool->cached);
  pl_list_init(&pool->pending);
  for (size_t i = 0; i < BUCKET_COUNT; i++) pl_list_init(&pool->buckets[i]);
  pl_status status = initial_size ? open_arena(pool, initial_size) : PL_OK;
  if (status) {
    free(pool);
    return status;
  }
  pl_lock(&device->lock);
  pl_list_append(&device->pools, &pool->link);
  pl_unlock(&device->lock);
  *made = pool;
  return PL_OK;
}

static pl_status queue_free(pl_stream *stream, void *context) {
  pl_block *block = context;
  stream->device->backend->arena_free(stream->device, pl_load(block->pool->arena), stream->handle,
                                      block->address, block->size);
  block->address = 0;
  return PL_OK;
}

static void dispose(pl_resource *resource) {
  pl_block *block = PL_CONTAINER(resource, pl_block, resource);
  if (block->address) queue_free(pl_load(resource->device->side_stream), block);
  release_pool(block->pool);
  free(block);
}

// Puts a free block where it belongs, with the lock held. False if the pool keeps nothing any more.
static inline bool shelve_locked(pl_pool *pool, pl_block *block, bool reusable) {
  if (PL_UNLIKELY(pool->dropped)) return false;
  pool->kept += block->size;
  pl_list_append(reusable ? &pool->cached : &pool->pending, &block->resource.link);
  pl_list_init(&block->bucket);
  if (reusable) {
    pl_list_append(bucket_of(pool, pl_load(block->resource.home.stream), block->size)->next, &block->bucket);
    pool->cached_count++;
  }
  return true;
}

static inline void unshelve_locked(pl_pool *pool, pl_block *block) {
  pool->kept -= block->size;
  pool->cached_count -= !pl_list_is_empty(&block->bucket);
  pl_list_remove(&block->bucket);
  pl_list_remove(&block->resource.link);
}

// With no pool to wait in, the block waits for its uses like any other resource.
static void orphan(pl_block *block) {
  static const pl_resource_class orphans = {.dispose = dispose, .outlives_streams = true};
  block->resource.class_ = &orphans;
  pl_store(block->resource.references, 1);
  pl_resource_release(&block->resource);
}

static void shelve(pl_pool *pool, pl_block *block, bool reusable) {
  pl_lock(&pool->lock);
  bool shelved = shelve_locked(pool, block, reusable);
  pl_unlock(&pool->lock);
  if (!shelved) orphan(block);
}

static pl_block *take_oldest(pl_pool *pool, pl_list *shelf) {
  pl_lock(&pool->lock);
  pl_block *block = pl_list_is_empty(shelf) ? NULL : block_of(shelf->next);
  if (block) unshelve_locked(pool, block);
  pl_unlock(&pool->lock);
  return block;
}

// The one stream that may still be using the block, or NULL if there are none or several.
static pl_stream *sole_user(pl_block *block) {
  pl_stream *user = NULL;
  for (pl_use *use = &block->resource.home; use; use = pl_load(use->next)) {
    if (pl_stream_reached(pl_load(use->stream), pl_load(use->number))) continue;
    if (user) return NULL;
    user = pl_load(use->stream);
  }
  return user;
}

static bool free_in_stream_order(pl_block *block, pl_stream *asker, urgency urgency) {
  pl_stream *user = sole_user(block);
  if (!user || urgency == COMPLETELY) return false;
  // Memory that is freed on another stream is not there for this one yet, so it would exceed a limit.
  if (user != asker && (!pl_load(user->durable) || block->pool->max_size != SIZE_MAX)) return false;
  (void)pl_submit(user, (pl_work){queue_free, block, "freeing memory"}, NULL);
  return !block->address;
}

// Gives a block back to the arena, or else to `pending`.
static pl_status evict(pl_block *block, pl_stream *asker, urgency urgency, bool *freed) {
  pl_status status = PL_OK;
  *freed = free_in_stream_order(block, asker, urgency) || pl_resource_poll(&block->resource) ||
           free_in_stream_order(block, asker, urgency);
  if (!*freed && urgency != IF_CONVENIENT) {
    status = pl_resource_join(&block->resource, NULL);
    *freed = !status;
  }
  if (*freed) {
    pl_resource_dispose(&block->resource);
  } else {
    shelve(block->pool, block, false);
  }
  return status == PL_FAILED ? PL_OK : status;  // a block that a capture stands in the way of can wait
}

static bool holds_more_than(pl_pool *pool, size_t size) {
  pl_lock(&pool->lock);
  bool more = pool->kept && (pool->allocated + pool->kept > size || pool->cached_count > MOST_CACHED_BLOCKS);
  pl_unlock(&pool->lock);
  return more;
}

static pl_status shrink(pl_pool *pool, size_t size, pl_stream *asker, urgency urgency) {
  pl_list *shelves[] = {&pool->cached, &pool->pending};
  for (size_t i = 0; i < PL_COUNT(shelves); i++) {
    int patience = i == 0 ? MOST_CACHED_BLOCKS : POLLS_PER_ALLOCATION;
    for (pl_block *block;
         patience && holds_more_than(pool, size) && (block = take_oldest(pool, shelves[i]));) {
      bool freed;
      PL_TRY(evict(block, asker, urgency, &freed));
      patience -= !freed;
    }
  }
  return PL_OK;
}

// Moves blocks whose other streams are done with them into the cache.
static void ripen(pl_pool *pool, size_t patience) {
  pl_block *first_unripe = NULL;
  for (pl_block *block; patience && (block = take_oldest(pool, &pool->pending));) {
    bool ripe = true;
    for (pl_use *use = pl_load(block->resource.home.next); use && ripe; use = pl_load(use->next)) {
      ripe = pl_stream_poll(pl_load(use->stream), pl_load(use->number));
    }
    if (ripe) pl_resource_forget_guests(&block->resource);
    shelve(pool, block, ripe);
    if (ripe) continue;
    if (block == first_unripe) return;
    if (!first_unripe) first_unripe = block;
    patience--;
  }
}

static void recycle(pl_resource *resource) {
  pl_block *block = PL_CONTAINER(resource, pl_block, resource);
  pl_pool *pool = block->pool;
  bool reusable = true;
  for (pl_use *use = pl_load(resource->home.next); use; use = pl_load(use->next)) {
    reusable &= pl_stream_reached(pl_load(use->stream), pl_load(use->number));
  }
  if (reusable && pl_load(resource->home.next)) pl_resource_forget_guests(resource);
  pl_lock(&pool->lock);
  pool->allocated -= block->size;
  pl_list_remove(&resource->link);
  bool shelved = shelve_locked(pool, block, reusable);
  pl_unlock(&pool->lock);
  if (PL_UNLIKELY(!shelved)) orphan(block);
}

static pl_status trim(pl_pool *pool, urgency urgency) {
  ripen(pool, MOST_CACHED_BLOCKS);
  PL_TRY(shrink(pool, 0, NULL, urgency));
  pl_native_arena *arena = pl_load(pool->arena);
  if (!arena) return PL_OK;
  // The arena gives memory back only once the host has seen its frees complete.
  pl_stream *side = pl_load(pool->device->side_stream);
  if (side) PL_TRY(pl_stream_await(side, pl_stream_now(side)));
  return pool->device->backend->arena_trim(pool->device, arena);
}

pl_status pl_pool_trim(pl_pool *pool) {
  PL_TRY(pl_device_check(pool->device));
  return trim(pool, IF_CONVENIENT);
}

static pl_status trim_every_pool(pl_device *device) {
  pl_resources_collect(device, false);
  pl_status status = PL_OK;
  pl_pool *pool = NULL;
  do {
    pl_lock(&device->lock);
    pl_list *link = pool ? pool->link.next : device->pools.next;
    pl_pool *next = link == &device->pools || status ? NULL : PL_CONTAINER(link, pl_pool, link);
    if (next) next->references++;
    pl_unlock(&device->lock);
    if (pool) release_pool(pool);
    pool = next;
    if (pool) status = trim(pool, COMPLETELY);
  } while (pool);
  return status;
}

static PL_COLD pl_status fail_out_of_memory(pl_pool *pool, size_t requested, size_t in_use, bool by_limit) {
  return pl_fail(
      PL_NO_MEMORY,
      "cannot allocate %zu bytes on %s: %zu bytes of this pool are in use, and the limit is %zu (%s)",
      requested, pool->device->label, in_use, by_limit ? pool->max_size : pool->device->limits.memory,
      by_limit ? "its max_size" : "the device's memory, shared with everything else on it");
}

// The block's size already counts as allocated.
static pl_status take_from_arena(pl_pool *pool, pl_stream *stream, pl_block *block, size_t peak) {
  pl_device *device = pool->device;
  pl_stream *side;
  PL_TRY(pl_device_side_stream(device, &side));
  PL_TRY(open_arena(pool, 0));
  size_t spare = peak / SPARE_DIVISOR > LEAST_SPARE_BYTES ? peak / SPARE_DIVISOR : LEAST_SPARE_BYTES;
  PL_TRY(shrink(pool, peak + spare < pool->max_size ? peak + spare : pool->max_size, stream, IF_CONVENIENT));
  if (pool->max_size != SIZE_MAX) PL_TRY(shrink(pool, pool->max_size, stream, WITHIN_LIMIT));

  // An allocation on a capturing stream would belong to the graph, and not to the pool.
  bool aside;
  PL_TRY(pl_stream_is_capturing(stream, &aside));
  aside |= stream->per_thread;
  pl_native_stream *handle = (aside ? side : stream)->handle;
  pl_native_arena *arena = pl_load(pool->arena);
  pl_status status = device->backend->arena_allocate(device, arena, handle, block->size, &block->address);
  if (status == PL_NO_MEMORY) {
    PL_TRY(trim_every_pool(device));
    status = device->backend->arena_allocate(device, arena, handle, block->size, &block->address);
  }
  PL_TRY(status);
  if (aside && (status = pl_stream_await(side, pl_stream_now(side)))) {
    queue_free(side, block);
    return status;
  }
  static const pl_resource_class blocks = {.recycle = recycle, .dispose = dispose};
  pl_resource_init(&block->resource, &blocks, device, stream);
  if (aside) return PL_OK;
  block->resource.home.number = pl_stream_now(stream);
  pl_resource_set_ready(&block->resource);
  return PL_OK;
}

static pl_status allocate_new(pl_pool *pool, pl_stream *stream, size_t requested, size_t size, size_t peak,
                              pl_block **made) {
  pl_block *block = malloc(sizeof *block);
  if (block) *block = (pl_block){.pool = pool, .size = size, .requested = requested};
  pl_status status = block ? take_from_arena(pool, stream, block, peak) : pl_fail_malloc();
  if (!status) {
    pl_lock(&pool->device->lock);
    pool->references++;
    pl_unlock(&pool->device->lock);
  }
  pl_lock(&pool->lock);
  if (status) {
    pool->allocated -= size;
  } else {
    pl_list_append(&pool->outstanding, &block->resource.link);
    if (peak > pool->peak) pool->peak = peak;
  }
  size_t in_use = pool->allocated;
  pl_unlock(&pool->lock);
  if (status) {
    free(block);
    return status == PL_NO_MEMORY ? fail_out_of_memory(pool, requested, in_use, false) : status;
  }
  *made = block;
  return PL_OK;
}

static inline pl_block *find_cached_locked(pl_pool *pool, const pl_stream *stream, size_t size) {
  PL_LIST_EACH(link, bucket_of(pool, stream, size)) {
    pl_block *block = PL_CONTAINER(link, pl_block, bucket);
    if (block->size == size && pl_load(block->resource.home.stream) == stream) return block;
  }
  return NULL;
}

pl_status pl_pool_allocate(pl_pool *pool, pl_stream *stream, size_t requested, pl_block **made) {
  PL_TRY(pl_device_check(pool->device));
  size_t size = (requested + PL_BLOCK_ALIGNMENT - 1) & -(size_t)PL_BLOCK_ALIGNMENT;
  pl_lock(&pool->lock);
  pl_block *block = find_cached_locked(pool, stream, size);
  if (PL_UNLIKELY(!block)) {
    // Dropped graphs and finished work may have blocks to give back.
    pl_unlock(&pool->lock);
    pl_resources_collect_some(pool->device);
    ripen(pool, POLLS_PER_ALLOCATION);
    pl_lock(&pool->lock);
    block = find_cached_locked(pool, stream, size);
  }
  size_t in_use = pool->allocated;
  bool over_limit = pool->max_size != SIZE_MAX && (size < requested || size > pool->max_size - in_use);
  if (PL_UNLIKELY(over_limit || requested > pool->device->limits.memory)) {
    pl_unlock(&pool->lock);
    return fail_out_of_memory(pool, requested, in_use, over_limit);
  }
  pool->allocated += size;
  size_t peak = pool->allocated > pool->peak ? pool->allocated : pool->peak;
  if (PL_UNLIKELY(!block)) {
    pl_unlock(&pool->lock);
    return allocate_new(pool, stream, requested, size, peak, made);
  }
  pool->peak = peak;
  unshelve_locked(pool, block);
  pl_list_append(&pool->outstanding, &block->resource.link);
  block->requested = requested;
  pl_unlock(&pool->lock);
  pl_store(block->resource.references, 1);
  pl_store(block->resource.ready, pl_load(block->resource.home.number));
  *made = block;
  return PL_OK;
}

void pl_pool_drop(pl_pool *pool) {
  if (pl_load(pool->device->lost)) return;
  pl_lock(&pool->lock);
  pool->dropped = true;
  pl_unlock(&pool->lock);
  for (pl_block *block;
       (block = take_oldest(pool, &pool->cached)) || (block = take_oldest(pool, &pool->pending));) {
    orphan(block);
  }
  release_pool(pool);
}

pl_status pl_pool_measure(pl_pool *pool, pl_pool_usage *usage) {
  PL_TRY(pl_device_check(pool->device));
  pl_lock(&pool->lock);
  *usage = (pl_pool_usage){.allocated = pool->allocated, .peak = pool->peak};
  pl_unlock(&pool->lock);
  pl_native_arena *arena = pl_load(pool->arena);
  return arena ? pool->device->backend->arena_reserved(pool->device, arena, &usage->reserved) : PL_OK;
}

pl_status pl_pool_list_outstanding(pl_pool *pool, pl_extent **extents, size_t *count) {
  PL_TRY(pl_device_check(pool->device));
  pl_lock(&pool->lock);
  size_t capacity = 1;
  PL_LIST_EACH(link, &pool->outstanding) capacity++;
  *extents = malloc(capacity * sizeof **extents);
  *count = 0;
  if (*extents) {
    PL_LIST_EACH(link, &pool->outstanding) {
      (*extents)[(*count)++] = (pl_extent){block_of(link)->address, block_of(link)->requested};
    }
  }
  pl_unlock(&pool->lock);
  return *extents ? PL_OK : pl_fail_malloc();
}

void pl_pools_for_each_lock(pl_device *device, int (*action)(pl_mutex *)) {
  PL_LIST_EACH(link, &device->pools) action(&PL_CONTAINER(link, pl_pool, link)->lock);
}
