// Which accesses of a grid happen before which.
//
// A cluster has one time, which moves on whenever a thread makes its work known to others. Each thread has a
// key, and knows up to which time the accesses under each key precede its own. Nearly all of that is two
// numbers, the times at which its warp and its block last synchronised; the rest is in clocks.
//
// Where PTX leaves room, this errs towards order: every collective instruction orders its lanes, every atomic
// or volatile read acquires unless it is of global memory and says that it does not, and one thread's fence
// serves its whole block.
#pragma once

#include "backends/sim/machine.h"

static inline uint64_t sim_key_of(const sim_block *block, sim_agent agent, uint32_t thread) {
  return block->order.first_key + ((uint64_t)(agent + 1) << SIM_THREAD_BITS) + thread;
}

static inline bool sim_keeps_order(const sim_warp *warp) { return warp->cluster->checks & SIM_CHECK_RACES; }

// Forgets what the cluster's last run knew.
void sim_order_reset(sim_cluster *cluster);
void sim_signals_clear(sim_signals *signals);

// The latest time under `key` that precedes the lane, beyond the two numbers. `*common` is a range of keys
// and what all lanes know of them, which saves the next search.
uint64_t sim_known_time(const sim_warp *warp, unsigned lane, uint64_t key, pl_cpu_range *common);

// These do nothing unless races are checked.
void sim_order_lanes(sim_warp *warp, const sim_op *op, sim_mask lanes);
void sim_order_arrive(sim_warp *warp, pl_cpu_clock **barrier, bool is_for_all);
// `barrier` is what those who arrived have left there.
void sim_order_pass(sim_warp *warp, pl_cpu_clock *barrier);
void sim_order_block(sim_cluster *cluster, sim_block *block);
void sim_order_exit(sim_warp *warp);
void sim_order_fence(sim_warp *warp, sim_mask lanes, bool is_for_grid);
// An atomic or volatile access, before it is checked and after. False if there was nothing to release.
void sim_order_acquire(sim_warp *warp, char *const *places, sim_mask lanes, bool is_global);
bool sim_order_release(sim_warp *warp, char *const *places, sim_mask lanes, bool is_global);
// The lanes learn what their block's relaxed reads have observed.
void sim_order_finish_acquire(sim_warp *warp, sim_mask lanes);
// Whoever gets memory from malloc comes after those who have freed any. Call it with the turn.
void sim_order_reuse(sim_warp *warp, unsigned lane, bool frees);

// `agent` is one of the first four. Both kinds of a bulk group's accesses are committed as SIM_BY_BULK_READ.
void sim_order_commit(sim_warp *warp, sim_agent agent, sim_mask lanes);
void sim_order_wait(sim_warp *warp, sim_agent agent, sim_mask lanes, uint32_t pending);

// The copies that a lane makes for one mbarrier, which the op's last address names.
uint32_t sim_channel_of(sim_warp *warp, unsigned lane);
// What an mbarrier's current phase will make known: the lanes' own accesses, or an agent's for them.
void sim_order_signal(sim_warp *warp, const void *mbarrier, sim_agent agent, sim_mask lanes);
void sim_order_complete(sim_warp *warp, const void *mbarrier);
void sim_order_receive(sim_warp *warp, const void *mbarrier, sim_mask lanes);
