// Encoded descriptors, by device and fields. The table has a fixed size and holds only numbers.
//
// Each set has a flag of its own. A thread that finds it taken encodes without the cache, so nobody waits.
#include <string.h>

#include "core/tensor_map.h"

enum { SET_BITS = 8, SETS = 1 << SET_BITS, WAYS = 8 };

_Static_assert(sizeof(pl_tensor_format) == 72 && sizeof(pl_tensor_map) == 152, "keys must have no padding");

typedef struct {
  const pl_device *device;
  pl_tensor_map map;
  unsigned char encoded[PL_TENSOR_MAP_BYTES];
} entry;

// One cache line, so that a miss reads no entry. Only the holder of `busy` writes to it.
typedef struct {
  _Alignas(64) uint32_t tags[WAYS];  // 0 for a free way
  _Atomic uint64_t hits, inserted;
  atomic_flag busy;
} set;

static set sets[SETS];
static entry entries[SETS][WAYS];
static _Atomic uint64_t bypassed;

// By words, as the key was just written: memcmp's wider loads would wait for those stores to finish.
static bool is_same(const pl_tensor_map *a, const pl_tensor_map *b) {
  uint64_t difference = 0;
#pragma GCC unroll 32
  for (size_t offset = 0; offset < sizeof *a; offset += sizeof(uint64_t))
    difference |= pl_word_at(a, offset) ^ pl_word_at(b, offset);
  return !difference;
}

static void count(_Atomic uint64_t *counter) { pl_store(*counter, pl_load(*counter) + 1); }

static pl_status encode(pl_device *device, const pl_tensor_map *map, void *target) {
  _Alignas(PL_TENSOR_MAP_BYTES) unsigned char encoded[PL_TENSOR_MAP_BYTES];
  PL_TRY(pl_tensor_map_check(device, map));
  PL_TRY(device->backend->tensor_map_encode(device, map, encoded));
  memcpy(target, encoded, sizeof encoded);
  return PL_OK;
}

static pl_status find_or_insert(set *set, entry *ways, uint32_t tag, pl_device *device,
                                const pl_tensor_map *map, void *target) {
  for (int way = 0; way < WAYS; way++) {
    const entry *found = &ways[way];
    if (set->tags[way] == tag && found->device == device && is_same(&found->map, map)) {
      memcpy(target, found->encoded, PL_TENSOR_MAP_BYTES);
      count(&set->hits);
      return PL_OK;
    }
  }
  PL_TRY(encode(device, map, target));
  size_t oldest = pl_load(set->inserted) % WAYS;
  set->tags[oldest] = tag;
  ways[oldest].device = device;
  ways[oldest].map = *map;
  memcpy(ways[oldest].encoded, target, PL_TENSOR_MAP_BYTES);
  count(&set->inserted);
  return PL_OK;
}

pl_status pl_tensor_map_encode(pl_device *device, const pl_tensor_map *map, void *target) {
  PL_TRY(pl_device_check(device));
  uint64_t hash = pl_hash_bytes(map, sizeof *map);
  size_t index = hash >> (64 - SET_BITS);
  if (PL_UNLIKELY(atomic_flag_test_and_set_explicit(&sets[index].busy, memory_order_acquire))) {
    atomic_fetch_add(&bypassed, 1);
    return encode(device, map, target);
  }
  pl_status status = find_or_insert(&sets[index], entries[index], (uint32_t)hash | 1, device, map, target);
  atomic_flag_clear_explicit(&sets[index].busy, memory_order_release);
  return status;
}

pl_tensor_cache_usage pl_tensor_cache_measure(void) {
  pl_tensor_cache_usage usage = {.misses = pl_load(bypassed), .capacity = (uint64_t)SETS * WAYS};
  for (size_t i = 0; i < SETS; i++) {
    uint64_t inserted = pl_load(sets[i].inserted);
    usage.hits += pl_load(sets[i].hits);
    usage.misses += inserted;
    usage.size += inserted < WAYS ? inserted : WAYS;
  }
  return usage;
}
