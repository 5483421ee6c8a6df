// First-fit allocation within one range of addresses. It never touches them, so a kernel's overrun
// cannot corrupt it. All zeros is an empty region. The caller locks.
#ifndef PL_HOST_REGION_H
#define PL_HOST_REGION_H

#include "core/base.h"

typedef struct {
  uintptr_t address;
  size_t size;
} pl_host_span;

typedef struct {
  pl_host_span whole;
  pl_host_span *holes;  // by address, and never adjacent
  size_t hole_count, hole_capacity;
  size_t block_count;
} pl_host_region;

bool pl_host_region_init(pl_host_region *region, pl_host_span whole);
void pl_host_region_clear(pl_host_region *region);
// 0 if there is no room.
uintptr_t pl_host_region_take(pl_host_region *region, size_t size);
void pl_host_region_give_back(pl_host_region *region, pl_host_span block);

static inline bool pl_host_region_contains(const pl_host_region *region, uintptr_t address) {
  return address - region->whole.address < region->whole.size;
}

#endif
