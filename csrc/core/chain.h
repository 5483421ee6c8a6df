// A stream's bounded cache of chains, and the choice of one for a group of launches.
#ifndef PL_CORE_CHAIN_H
#define PL_CORE_CHAIN_H

#include "core/stream.h"

enum { PL_CHAIN_LONGEST = 256, PL_CHAINS_CACHED = 64, PL_CHAINS_SEEN = 512 };

typedef struct {
  uint64_t key, last_use;
  size_t length;
  pl_native_chain *chain;
} pl_chain;

typedef struct {
  pl_chain cached[PL_CHAINS_CACHED];
  uint64_t seen[PL_CHAINS_SEEN];  // keys that were asked for once
  uint64_t clock;
  size_t credit;  // for building, earned by launching
} pl_chains;

void pl_chains_init(pl_chains *chains);
void pl_chains_clear(pl_chains *chains, pl_device *device);

// A hash of all but the parameters, never 0. Changing any of it makes a chain slower to update.
uint64_t pl_launch_shape(const pl_launch *launch);

// Both need the stream's lock, and name the kernel that fails. A failure stops no later launch.
pl_status pl_chains_launch(pl_chains *chains, pl_stream *stream, const pl_launch *launches,
                           const uint64_t *shapes, size_t count);
static inline pl_status pl_launch_plainly(pl_stream *stream, const pl_launch *launch) {
  if (PL_LIKELY(!stream->device->is_host)) pl_may_block();
  pl_status status = stream->device->backend->launch(stream->device, stream->handle, launch);
  return PL_UNLIKELY(status) ? pl_blame("%s", launch->kernel->name) : PL_OK;
}

#endif
