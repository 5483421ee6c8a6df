// Encoded descriptors, by device and fields. The tables have a fixed size and hold only numbers.
//
// Each part has a flag of its own. A thread that finds it taken does without that part, so nobody waits.
#include <string.h>

#include "core/tensor_map.h"

enum { SET_BITS = 8, WAYS = 8, PATTERN_BITS = 7, LAYOUT_BYTES = offsetof(pl_tensor_map, address) };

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

// A recent descriptor, from which one that differs only in its address is made for less than encoding it.
typedef struct {
  atomic_flag busy;
  entry entry;
} pattern;

static set sets[1 << SET_BITS];
static entry entries[1 << SET_BITS][WAYS];
static pattern patterns[1 << PATTERN_BITS];
static _Atomic uint64_t bypassed;

static bool try_take(atomic_flag *busy) {
  return !atomic_flag_test_and_set_explicit(busy, memory_order_acquire);
}
static void give_back(atomic_flag *busy) { atomic_flag_clear_explicit(busy, memory_order_release); }
static void count(_Atomic uint64_t *counter) { pl_store(*counter, pl_load(*counter) + 1); }

// All but the address. By words, as the key was just written: wider loads would wait for those stores.
static bool has_layout(const entry *entry, const pl_device *device, const pl_tensor_map *map) {
  uint64_t difference = 0;
#pragma GCC unroll 32
  for (size_t offset = 0; offset < LAYOUT_BYTES; offset += sizeof(uint64_t))
    difference |= pl_word_at(&entry->map, offset) ^ pl_word_at(map, offset);
  return !difference && entry->device == device;
}

static void remember(entry *entry, const pl_device *device, const pl_tensor_map *map, const void *encoded) {
  entry->device = device;
  entry->map = *map;
  memcpy(entry->encoded, encoded, sizeof entry->encoded);
}

static pl_status encode_afresh(pl_device *device, const pl_tensor_map *map, void *encoded) {
  PL_TRY(pl_tensor_map_check(device, map));
  return device->backend->tensor_map_encode(device, map, encoded);
}

static pl_status encode_like(entry *recent, pl_device *device, const pl_tensor_map *map, void *encoded) {
  if (has_layout(recent, device, map)) {
    PL_TRY(pl_tensor_address_check(map));
    memcpy(encoded, recent->encoded, sizeof recent->encoded);
    return device->backend->tensor_map_readdress(device, map, encoded);
  }
  PL_TRY(encode_afresh(device, map, encoded));
  remember(recent, device, map, encoded);
  return PL_OK;
}

static pl_status encode(pl_device *device, const pl_tensor_map *map, uint64_t layout_hash, void *target) {
  _Alignas(PL_TENSOR_MAP_BYTES) unsigned char encoded[PL_TENSOR_MAP_BYTES];
  pattern *pattern = &patterns[layout_hash >> (64 - PATTERN_BITS)];
  pl_status status;
  if (PL_LIKELY(try_take(&pattern->busy))) {
    status = encode_like(&pattern->entry, device, map, encoded);
    give_back(&pattern->busy);
  } else {
    status = encode_afresh(device, map, encoded);
  }
  if (!status) memcpy(target, encoded, sizeof encoded);
  return status;
}

static const entry *find(size_t index, uint32_t tag, const pl_device *device, const pl_tensor_map *map) {
  for (int way = 0; way < WAYS; way++) {
    const entry *entry = &entries[index][way];
    if (sets[index].tags[way] == tag && entry->map.address == map->address && has_layout(entry, device, map))
      return entry;
  }
  return NULL;
}

static pl_status insert(size_t index, uint32_t tag, pl_device *device, const pl_tensor_map *map,
                        uint64_t layout_hash, void *target) {
  size_t way = pl_load(sets[index].inserted) % WAYS;
  entry *oldest = &entries[index][way];
  for (size_t offset = 0; offset < sizeof *oldest; offset += 64)
    __builtin_prefetch((char *)oldest + offset, 1);
  PL_TRY(encode(device, map, layout_hash, target));
  remember(oldest, device, map, target);
  sets[index].tags[way] = tag;
  count(&sets[index].inserted);
  return PL_OK;
}

pl_status pl_tensor_map_encode(pl_device *device, const pl_tensor_map *map, void *target) {
  PL_TRY(pl_device_check(device));
  uint64_t layout_hash = pl_hash_bytes(map, LAYOUT_BYTES);
  uint64_t hash = pl_hash_mix(pl_hash_mix(layout_hash, map->address), 0);
  size_t index = hash >> (64 - SET_BITS);
  uint32_t tag = (uint32_t)hash | 1;
  if (PL_UNLIKELY(!try_take(&sets[index].busy))) {
    atomic_fetch_add(&bypassed, 1);
    return encode(device, map, layout_hash, target);
  }
  pl_status status = PL_OK;
  const entry *found = find(index, tag, device, map);
  if (found) {
    memcpy(target, found->encoded, sizeof found->encoded);
    count(&sets[index].hits);
  } else {
    status = insert(index, tag, device, map, layout_hash, target);
  }
  give_back(&sets[index].busy);
  return status;
}

pl_tensor_cache_usage pl_tensor_cache_measure(void) {
  pl_tensor_cache_usage usage = {.misses = pl_load(bypassed), .capacity = PL_COUNT(sets) * WAYS};
  for (size_t i = 0; i < PL_COUNT(sets); i++) {
    uint64_t inserted = pl_load(sets[i].inserted);
    usage.hits += pl_load(sets[i].hits);
    usage.misses += inserted;
    usage.size += inserted < WAYS ? inserted : WAYS;
  }
  return usage;
}
