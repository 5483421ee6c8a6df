// Holding a stream's launches back, and deciding where a group of them ends.
#ifndef PL_CORE_BATCH_H
#define PL_CORE_BATCH_H

#include "core/chain.h"
#include "core/submit.h"

enum { PL_BATCH_PARAM_BYTES = 64 << 10, PL_BATCH_PRODUCERS = 8 };

typedef struct pl_batch {
  uint32_t count, param_bytes, producer_count;
  bool fence_wanted;
  uint64_t anchor;  // the shape of the launch that ends a group, or 0
  uint64_t first_time, last_time;
  pl_owners *owners;  // kept until the flush
  pl_producer producers[PL_BATCH_PRODUCERS];
  pl_chains chains;
  pl_launch launches[PL_CHAIN_LONGEST];
  uint64_t shapes[PL_CHAIN_LONGEST];
  _Alignas(16) unsigned char params[PL_BATCH_PARAM_BYTES];
} pl_batch;

pl_status pl_batch_open(pl_stream *stream);
// Flushes. The batch is closed also if that fails.
pl_status pl_batch_close(pl_stream *stream);
void pl_batch_destroy(pl_stream *stream);
// Frees the chains and all else, unless they are in use. A buffer can keep its stream long after the last
// batch.
void pl_batch_trim(pl_stream *stream);

// Queues what is held back. `*number`, if asked for, then stands for work that is all queued.
pl_status pl_flush(pl_stream *stream, uint64_t *number);
PL_COLD pl_status pl_flush_others(pl_stream *stream);
// Flushes the streams that `stream` might be ordered after without anyone having said so.
static inline pl_status pl_flush_entangled(pl_stream *stream) {
  return PL_UNLIKELY(pl_load(stream->device->entangled) > (int)pl_load(stream->entangled))
             ? pl_flush_others(stream)
             : PL_OK;
}
// Drops every cached chain, since they point into modules.
pl_status pl_batches_forget_chains(pl_device *device);

// The rest need the stream's lock.
static inline bool pl_batch_holds_back(const pl_stream *stream) {
  return stream->batch && stream->batch->count;
}
static inline void pl_batch_fence_later(pl_stream *stream) { stream->batch->fence_wanted = true; }
// Forgets the launches that are held back.
void pl_batch_discard(pl_stream *stream);
bool pl_batch_wants(pl_stream *stream, const pl_launch *launch, const pl_uses *uses);
pl_status pl_batch_add(pl_stream *stream, const pl_launch *launch, pl_uses *uses);
pl_status pl_flush_locked(pl_stream *stream);

#endif
