// A loop that is spread over all processors.
#ifndef PL_HOST_PARALLEL_H
#define PL_HOST_PARALLEL_H

#include "core/base.h"

// Does `count` items from `first`. False gives up the items that nobody has begun.
typedef bool pl_host_loop_body(void *context, uint64_t first, uint64_t count);

// Returns when the loop is over. The caller works on it too, so it ends even if every worker is stuck in
// another loop. Chunks have at least `grain` items, except the last, and are begun in rising order.
void pl_host_parallel_for(uint64_t count, uint64_t grain, pl_host_loop_body *body, void *context);
void pl_host_parallel_reset_after_fork(void);

#endif
