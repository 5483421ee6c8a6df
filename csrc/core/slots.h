// Copies of TMA descriptors in device memory, for kernels that take them by pointer.
//
// Each stream has a fixed table of them, found by content. Only that stream's work reads or writes it.
#ifndef PL_CORE_SLOTS_H
#define PL_CORE_SLOTS_H

#include "core/pool.h"
#include "core/submit.h"

typedef struct pl_slot pl_slot;

// The address of a copy of the 128 bytes, for work that is queued on `stream` before the slot is unpinned.
// The stream is not being captured. An upload holds `anchor`, which may be any object, until it is done: that
// keeps the stream and its table alive even if no launch follows.
pl_status pl_slot_pin(pl_stream *stream, const void *encoded, pl_hold *anchor, pl_slot **slot,
                      uintptr_t *address);
void pl_slot_unpin(pl_slot *slot);

// `table` may be NULL. The stream's work is done.
void pl_slots_destroy(struct pl_slots *table);

// A copy in a block of its own, which is complete when this returns and is tracked like any resource.
pl_status pl_descriptor_block_create(pl_device *device, const void *encoded, pl_block **block);

#endif
