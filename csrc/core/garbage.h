// Things that any thread may drop, a driver's callback too, and that a Python thread disposes of later.
#ifndef PL_CORE_GARBAGE_H
#define PL_CORE_GARBAGE_H

#include "core/status.h"

// Opaque references of the layer above, each keeping some memory alive.
typedef struct pl_owners {
  struct pl_owners *next;
  uint64_t number;  // of the last work that needs them
  size_t bytes;     // how much memory they stand for
  uint32_t count, capacity;
  void *items[];
} pl_owners;

pl_owners *pl_owners_create(size_t capacity);
// Hands a whole list, which may be NULL, to the layer above.
void pl_owners_drop(pl_owners *owners);
// For the layer above, which releases the items and frees each node.
pl_owners *pl_owners_take_dropped(void);

typedef struct pl_garbage {
  struct pl_garbage *next;
  void (*dispose)(struct pl_garbage *garbage);
} pl_garbage;

// Takes no lock and calls nothing.
void pl_garbage_drop(pl_garbage *garbage);
void pl_garbage_dispose(void);

// Set by either kind of drop, and cleared by the layer above before it collects.
extern _Atomic bool pl_garbage_pending;

#endif
