// Waiting for other threads: the block's barriers, and loops that poll.
#pragma once

#include "scheduler.h"

namespace pylaunch::host {

[[gnu::noinline]] inline Tally barrier(bool vote) { return Scheduler::of_block().barrier(vote); }

// For a wait that only this block can end: `while (!done) yield();`. Whatever brings such a wait nearer to
// its end calls progress(). A block that goes on yielding without any has failed.
[[gnu::noinline]] inline void yield() {
  run.polls = 0;  // a loop that yields needs no poll(), which would hide that it is stuck
  Scheduler::of_block().yield();
}
inline void progress() {
  if (finish_block) run.scheduler->note_progress();
}

// For a wait that another block, the CPU or the clock may end.
[[gnu::noinline]] inline void relax() {
  yield();
  progress();
}

[[gnu::noinline]] inline void relax_if_same_poller() {
  unsigned long poller = rank_of_block() * 1024 + rank_in_block() + 1;
  if (finish_block || poller == run.last_poller) relax();
  run.last_poller = poller;
}

// For what may be a step of such a wait, like an atomic that changed nothing. A thread that does it again
// and again lets the others run, since it may be one of them that it waits for.
constexpr bool poll() {
  if (!__builtin_is_constant_evaluated() && ++run.polls % 128 == 0) relax_if_same_poller();
  return true;
}

// A barrier for `count` of the block's threads.
[[gnu::noinline]] inline void partial_barrier(unsigned id, unsigned count) {
  PartialBarrier &barrier = Scheduler::of_block().partial_barriers[id];
  unsigned phase = barrier.phase;
  if (++barrier.arrived >= count) barrier = {0, phase + 1};
  progress();
  while (barrier.phase == phase) yield();
}

}  // namespace pylaunch::host

inline void __syncthreads() { pylaunch::host::barrier(false); }
inline int __syncthreads_count(int predicate) { return pylaunch::host::barrier(predicate).votes; }
inline int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return __syncthreads_count(!predicate) == 0; }
inline void __barrier_sync(unsigned) { __syncthreads(); }
inline void __barrier_sync_count(unsigned id, unsigned count) {
  pylaunch::host::partial_barrier(id % 16, count);
}
