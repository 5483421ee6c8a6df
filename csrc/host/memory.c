#include "host/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "host/region.h"
#include "host/stream.h"

enum { HUGE_PAGE_BYTES = 2 << 20 };

// Guarded by the state lock.
struct pl_native_arena {
  size_t references;  // the pool's, and one for each block
  size_t bytes_beyond_region;
  pl_host_region region;
};

typedef struct {
  pl_host_task task;
  pl_native_arena *arena;
  pl_host_span block;
} free_task;

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

static pl_status system_allocate(pl_device *device, size_t size, void **memory) {
  // Linux may promise more than it has, and then kill the process for using it.
  if (size > device->limits.memory || posix_memalign(memory, PL_BLOCK_ALIGNMENT, size ? size : 1) != 0) {
    return pl_fail(PL_NO_MEMORY, "cannot allocate %zu bytes on the host, which has %zu in all", size,
                   device->limits.memory);
  }
  if (size >= 2 * (size_t)HUGE_PAGE_BYTES) {
    size_t skipped = -(uintptr_t)*memory % HUGE_PAGE_BYTES;
    madvise((char *)*memory + skipped, size - skipped, MADV_HUGEPAGE);  // only a hint
  }
  return PL_OK;
}

pl_status pl_host_pinned_allocate(pl_device *device, size_t size, void **memory) {
  return system_allocate(device, size, memory);
}

void pl_host_pinned_free(pl_device *device, void *memory) { free(memory); }

static pl_status reserve_region(pl_device *device, pl_host_region *region, size_t size) {
  if (size <= device->limits.memory) size = round_up(size, PL_BLOCK_ALIGNMENT);
  void *memory = NULL;
  PL_TRY(system_allocate(device, size, &memory));
  if (pl_host_region_init(region, (pl_host_span){(uintptr_t)memory, size})) return PL_OK;
  free(memory);
  return pl_fail_malloc();
}

static void free_region(pl_host_region *region) {
  free((void *)region->whole.address);
  pl_host_region_clear(region);
}

pl_status pl_host_arena_create(pl_device *device, size_t initial_size, pl_native_arena **arena) {
  pl_native_arena *self = calloc(1, sizeof *self);
  if (!self) return pl_fail_malloc();
  self->references = 1;
  pl_status status = initial_size ? reserve_region(device, &self->region, initial_size) : PL_OK;
  if (status) {
    free(self);
    return status;
  }
  *arena = self;
  return PL_OK;
}

static void release_and_unlock(pl_native_arena *arena) {
  bool last = --arena->references == 0;
  pl_unlock(&pl_host_state_lock);
  if (!last) return;
  free_region(&arena->region);
  free(arena);
}

void pl_host_arena_destroy(pl_device *device, pl_native_arena *arena) {
  pl_host_lock(&pl_host_state_lock);
  release_and_unlock(arena);
}

pl_status pl_host_arena_allocate(pl_device *device, pl_native_arena *arena, pl_native_stream *stream,
                                 size_t size, uintptr_t *address) {
  if (size <= device->limits.memory) size = round_up(size, PL_BLOCK_ALIGNMENT);
  pl_host_lock(&pl_host_state_lock);
  *address = pl_host_region_take(&arena->region, size);
  if (*address) arena->references++;
  pl_unlock(&pl_host_state_lock);
  if (*address) return PL_OK;

  void *memory = NULL;
  PL_TRY(system_allocate(device, size, &memory));
  pl_host_lock(&pl_host_state_lock);
  arena->references++;
  arena->bytes_beyond_region += size;
  pl_unlock(&pl_host_state_lock);
  *address = (uintptr_t)memory;
  return PL_OK;
}

static void free_now(pl_native_arena *arena, pl_host_span block) {
  pl_host_lock(&pl_host_state_lock);
  bool in_region = pl_host_region_contains(&arena->region, block.address);
  if (in_region) {
    pl_host_region_give_back(&arena->region, block);
  } else {
    arena->bytes_beyond_region -= block.size;
  }
  release_and_unlock(arena);
  if (!in_region) free((void *)block.address);
}

static void run_free(const pl_host_task *task) {
  const free_task *self = (const free_task *)task;
  free_now(self->arena, self->block);
}

void pl_host_arena_free(pl_device *device, pl_native_arena *arena, pl_native_stream *stream,
                        uintptr_t address, size_t size) {
  pl_host_span block = {address, round_up(size, PL_BLOCK_ALIGNMENT)};
  if (!pl_host_stream_is_idle(stream)) {
    free_task *later = malloc(sizeof *later);
    if (later) *later = (free_task){.task.run = run_free, .arena = arena, .block = block};
    if (later && pl_host_stream_push(stream, &later->task) == 0) return;
    free(later);
    pl_host_stream_await_count(stream, pl_load(stream->queued), PL_HOST_FOREVER);
  }
  free_now(arena, block);
}

pl_status pl_host_arena_trim(pl_device *device, pl_native_arena *arena) {
  pl_host_region unused = {0};
  pl_host_lock(&pl_host_state_lock);
  if (!arena->region.block_count) {
    unused = arena->region;
    arena->region = (pl_host_region){0};
  }
  pl_unlock(&pl_host_state_lock);
  free_region(&unused);
  return PL_OK;
}

pl_status pl_host_arena_reserved(pl_device *device, pl_native_arena *arena, size_t *size) {
  pl_host_lock(&pl_host_state_lock);
  *size = arena->region.whole.size + arena->bytes_beyond_region;
  pl_unlock(&pl_host_state_lock);
  return PL_OK;
}
