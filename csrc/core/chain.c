// Every launch of a chain is replaced each time, so a key decides only the cost and never the result.
#include "core/chain.h"

enum {
  // Even one launch is cheaper in a chain of its own kernel, but changing kernels pays only from here on.
  SHORTEST_MIXED = 4,
  // Building costs as much as a few plain launches for each one in the chain. Charging this many keeps
  // sequences that repeat only by chance from spending more on building than they save.
  CREDIT_PER_LAUNCH_BUILT = 32,
  CREDIT_PER_CHAIN_BUILT = 8 * CREDIT_PER_LAUNCH_BUILT,
  MOST_CREDIT = 4096 * CREDIT_PER_LAUNCH_BUILT,
};

void pl_chains_init(pl_chains *chains) { chains->credit = MOST_CREDIT; }

static void drop(pl_chain *entry, pl_device *device) {
  if (entry->chain) device->backend->chain_destroy(device, entry->chain);
  *entry = (pl_chain){0};
}

void pl_chains_clear(pl_chains *chains, pl_device *device) {
  for (size_t i = 0; i < PL_CHAINS_CACHED; i++) drop(&chains->cached[i], device);
}

uint64_t pl_launch_shape(const pl_launch *launch) {
  const pl_config *config = &launch->config;
  uint64_t hash = pl_hash_mix((uintptr_t)launch->kernel, (uint64_t)config->shared << 32 | config->grid[0]);
  hash = pl_hash_mix(hash, (uint64_t)config->grid[1] << 48 | (uint64_t)config->grid[2] << 32 |
                               config->block[0] << 20 | config->block[1] << 8 | config->block[2]);
  return hash | 1ull << 63;
}

// The chain for `key`, which is built when it is asked for the second time; or NULL.
static pl_chain *find(pl_chains *chains, pl_device *device, uint64_t key, const pl_launch *launches,
                      size_t count) {
  pl_chain *oldest = chains->cached;
  for (pl_chain *entry = chains->cached; entry < chains->cached + PL_CHAINS_CACHED; entry++) {
    if (entry->key == key && entry->length == count) return entry;
    if (entry->last_use < oldest->last_use) oldest = entry;
  }
  // Two places a key, so that two keys which collide do not keep each other out for ever.
  uint64_t *first = &chains->seen[key % PL_CHAINS_SEEN],
           *second = &chains->seen[(key >> 20) % PL_CHAINS_SEEN];
  if (*first != key && *second != key) {
    *first = *second = key;
    return NULL;
  }
  size_t price = CREDIT_PER_CHAIN_BUILT + count * CREDIT_PER_LAUNCH_BUILT;
  if (chains->credit < price) return NULL;
  chains->credit -= price;
  pl_native_chain *chain;
  if (device->backend->chain_create(device, launches, count, &chain)) return NULL;
  drop(oldest, device);
  *oldest = (pl_chain){.key = key, .length = count, .chain = chain};
  return oldest;
}

// False if the launches are still to be queued. Plain launches then tell which of them is at fault.
static bool try_chain(pl_chains *chains, pl_stream *stream, uint64_t key, const pl_launch *launches,
                      size_t count) {
  pl_device *device = stream->device;
  pl_chain *entry = find(chains, device, key, launches, count);
  if (!entry) return false;
  entry->last_use = ++chains->clock;
  if (!device->backend->chain_launch(device, stream->handle, entry->chain, launches, count)) return true;
  drop(entry, device);
  return false;
}

pl_status pl_chains_launch(pl_chains *chains, pl_stream *stream, const pl_launch *launches,
                           const uint64_t *shapes, size_t count) {
  bool chained = stream->device->backend->chain_create;
  if (chained) {
    chains->credit = chains->credit + count < MOST_CREDIT ? chains->credit + count : MOST_CREDIT;
    // From the cheapest to update: a chain of the same shapes, of the same kernels, of the same length.
    uint64_t by_shapes = 1, by_kernels = 2;
    for (size_t i = 0; i < count; i++) {
      by_shapes = pl_hash_mix(by_shapes, shapes[i]);
      by_kernels = pl_hash_mix(by_kernels, (uintptr_t)launches[i].kernel);
    }
    if (try_chain(chains, stream, by_shapes, launches, count)) return PL_OK;
    if (try_chain(chains, stream, by_kernels, launches, count)) return PL_OK;
  }
  pl_error first_error;
  first_error.status = PL_OK;
  for (size_t piece = PL_CHAIN_LONGEST; count; launches += piece, count -= piece) {
    while (piece > count) piece /= 2;
    if (chained && piece >= SHORTEST_MIXED &&
        try_chain(chains, stream, pl_hash_mix(3, piece), launches, piece))
      continue;
    for (size_t i = 0; i < piece; i++) {
      if (pl_launch_plainly(stream, &launches[i]) && !first_error.status) first_error = *pl_last_error();
    }
  }
  return first_error.status ? pl_fail_again(&first_error) : PL_OK;
}
