// Interleaves the threads of one block, from the moment that one of them has to wait.
//
// Until then threads run one after another in a plain loop, so a kernel that never waits has none of this.
// A thread runs until it waits or returns. The next is the lowest ready lane of the same warp, or else of
// the following warps, which makes every run of a block the same.
#pragma once

#include "state.h"

namespace pylaunch::host {

struct Thread;

// What the lanes of a warp can do together.
struct WarpOperation {
  const char *name;
  // Sets `result` for each lane in `group`, from the lanes' `value` and `operand`.
  void (*resolve)(Thread *lanes, unsigned group);
};

struct Thread {
  Frames frames;  // of size 0 until the thread first waits
  uint3 index;
  unsigned mask, operand;
  const WarpOperation *operation;
  unsigned long long value, result;
};

// The lanes of a mask, for a range-based for.
struct LanesOf {
  unsigned mask;
  LanesOf begin() const { return *this; }
  unsigned end() const { return 0; }
  bool operator!=(unsigned end) const { return mask != end; }
  void operator++() { mask &= mask - 1; }
  unsigned operator*() const { return __builtin_ctz(mask); }
};

struct Tally {
  unsigned threads, votes;
};

struct PartialBarrier {
  unsigned arrived, phase;
};

class Scheduler {
 public:
  PartialBarrier partial_barriers[48];  // 16 by number, then one for each tile of several warps

  // The scheduler of the current block, which takes over from the plain loop if it has not yet.
  static Scheduler &of_block() { return finish_block ? *run.scheduler : take_over(); }

  Thread &thread(unsigned rank) { return threads[rank]; }

  // Waits for all the threads that have not returned.
  Tally barrier(bool vote) {
    warp().at_barrier |= lane_bit();
    arrived.threads++;
    arrived.votes += vote;
    release_barrier();
    suspend();
    return released;
  }

  // Waits until the lanes of `mask` that have not returned do the same, and gives this lane's result.
  unsigned long long meet(const WarpOperation &operation, unsigned mask, unsigned long long value,
                          unsigned operand) {
    if (!(mask & lane_bit()))
      stop(PL_HOST_FAILED, "%s with mask 0x%08x, which leaves out this lane", operation.name, mask);
    Thread &self = threads[running];
    self.operation = &operation;
    self.mask = mask;
    self.value = value;
    self.operand = operand;
    warp().meeting |= lane_bit();
    release_meeting(running % 32);
    suspend();
    return self.result;
  }

  // Waits until no lane of the warp can go on, and gives those that wait at the same place in the source.
  unsigned converge(unsigned place) {
    Thread &self = threads[running];
    self.operand = place;
    warp().converging |= lane_bit();
    suspend();
    return self.result;
  }

  // Goes on after all the other threads have had their turn.
  void yield() {
    warp().polling |= lane_bit();
    suspend();
  }

  void note_progress() { idle_rounds = 0; }

 private:
  static constexpr unsigned max_idle_rounds = 10000;

  // Masks of lanes. One that is alive and not running is in exactly one of the others.
  struct Warp {
    unsigned alive, ready, at_barrier, meeting, converging, polling;
  };

  Thread *threads;
  Warp warps[32];
  unsigned thread_count, warp_count, alive_count;
  unsigned running, previous;
  unsigned lead;  // the thread whose frames hold the loop over blocks
  unsigned next_warp, idle_rounds;
  Tally arrived, released;
  char *base;
  FirstFrame first_frame;
  Frames first_frames;

  Warp &warp() { return warps[running / 32]; }
  unsigned lane_bit() const { return 1u << running % 32; }

  static void become(const Thread &thread) {
    PL_SET_INDEX(threadIdx, thread.index.x, thread.index.y, thread.index.z);
  }

  [[gnu::cold]] static Scheduler *create() {
    unsigned count = threads_per_block();
    auto *self = (Scheduler *)__builtin_calloc(1, sizeof(Scheduler) + count * sizeof(Thread));
    if (!self) stop(PL_HOST_NO_MEMORY, "there is no memory for the block's threads");
    self->threads = (Thread *)(self + 1);
    self->thread_count = count;
    self->warp_count = (count + 31) / 32;
    self->base = run.caller.address;
    self->first_frames = host::first_frames(self->base, self->first_frame, run_thread);
    for (unsigned rank = 0; rank < count; rank++) {
      unsigned row = rank / blockDim.x;
      self->threads[rank].index = {rank % blockDim.x, row % blockDim.y, row / blockDim.y};
    }
    run.drop_scheduler = drop;
    return self;
  }

  static void drop() {
    Scheduler *self = run.scheduler;
    for (unsigned rank = 0; rank < self->thread_count; rank++)
      __builtin_free(self->threads[rank].frames.copy);
    __builtin_free(self);
  }

  // The threads before the current one have returned, and those after it have not begun.
  [[gnu::noinline]] static Scheduler &take_over() {
    if (!run.scheduler) run.scheduler = create();
    Scheduler &self = *run.scheduler;
    self.lead = self.running = rank_in_block();
    self.next_warp = self.lead / 32;
    self.alive_count = self.thread_count - self.lead;
    for (unsigned rank = self.lead; rank < self.thread_count; rank++) {
      self.threads[rank].frames.size = 0;
      self.warps[rank / 32].ready = self.warps[rank / 32].alive |= 1u << rank % 32;
    }
    self.warp().ready &= ~self.lane_bit();
    __builtin_memset(self.partial_barriers, 0, sizeof self.partial_barriers);
    finish_block = [] { run.scheduler->retire(); };
    return self;
  }

  static void run_thread() {
    run.call_kernel(run.launch->params);
    run.scheduler->retire();
  }

  // Returns only to the lead, when the whole block is done.
  [[gnu::noinline]] void retire() {
    warp().alive &= ~lane_bit();
    alive_count--;
    note_progress();
    release_barrier();
    for (unsigned lane : LanesOf{warp().meeting}) release_meeting(lane);
    suspend();
  }

  void release_barrier() {
    if (arrived.threads != alive_count) return;
    for (unsigned i = 0; i < warp_count; i++) {
      warps[i].ready = warps[i].at_barrier;
      warps[i].at_barrier = 0;
    }
    released = arrived;
    arrived = {};
    note_progress();
    next_warp = 0;
  }

  void release_meeting(unsigned lane) {
    Warp &warp = this->warp();
    Thread *lanes = threads + running / 32 * 32;
    unsigned group = lanes[lane].mask & warp.alive;
    if (group & ~warp.meeting) return;
    for (unsigned other : LanesOf{group})
      if (lanes[other].operation != lanes[lane].operation || (lanes[other].mask & warp.alive) != group)
        return;
    lanes[lane].operation->resolve(lanes, group);
    warp.meeting &= ~group;
    warp.ready |= group;
  }

  // The earliest place goes first, so that its lanes can catch up with those at a later one.
  [[gnu::cold, gnu::noinline]] static void release_converged(Warp &warp, Thread *lanes) {
    unsigned earliest = ~0u;
    for (unsigned lane : LanesOf{warp.converging})
      if (lanes[lane].operand < earliest) earliest = lanes[lane].operand;
    for (unsigned lane : LanesOf{warp.converging})
      if (lanes[lane].operand == earliest) warp.ready |= 1u << lane;
    for (unsigned lane : LanesOf{warp.ready}) lanes[lane].result = warp.ready;
    warp.converging &= ~warp.ready;
  }

  [[gnu::noinline]] void wake_pollers() {
    unsigned any = 0;
    for (unsigned i = 0; i < warp_count; i++) any |= warps[i].polling;
    if (!any || ++idle_rounds > max_idle_rounds) report_deadlock();
    for (unsigned i = 0; i < warp_count; i++) {
      warps[i].ready = warps[i].polling;
      warps[i].polling = 0;
    }
    next_warp = 0;
  }

  unsigned pick_next() {
    while (alive_count) {
      for (unsigned tried = 0; tried < warp_count; tried++) {
        Warp &warp = warps[next_warp];
        if (!warp.ready && warp.converging) release_converged(warp, threads + next_warp * 32);
        if (warp.ready) {
          unsigned lane = __builtin_ctz(warp.ready);
          warp.ready &= warp.ready - 1;
          return next_warp * 32 + lane;
        }
        if (++next_warp == warp_count) next_warp = 0;
      }
      wake_pollers();
    }
    return lead;
  }

  [[gnu::noinline]] void suspend() {
    previous = running;
    running = pick_next();
    become(threads[running]);
    switch_frames(this, [](void *scheduler, char *stack_pointer) -> const Frames * {
      Scheduler &self = *(Scheduler *)scheduler;
      if (!save_frames(self.threads[self.previous].frames, stack_pointer, self.base))
        stop(PL_HOST_NO_MEMORY, "there is no memory for the local variables of the block's threads");
      const Frames &next = self.threads[self.running].frames;
      return next.size ? &next : &self.first_frames;
    });
  }

  const char *awaited_by(unsigned rank) const {
    const Warp &warp = warps[rank / 32];
    if (warp.meeting >> rank % 32 & 1) return threads[rank].operation->name;
    return warp.at_barrier >> rank % 32 & 1 ? "__syncthreads" : "a barrier";
  }

  // Threads at __syncthreads only wait for the others, so one of those is to blame.
  [[noreturn, gnu::cold, gnu::noinline]] void report_deadlock() {
    unsigned index = 0;
    while (!(warps[index].polling | warps[index].meeting)) index++;
    const Warp &warp = warps[index];
    unsigned rank = index * 32 + __builtin_ctz(warp.polling ? warp.polling : warp.meeting);
    const Thread &self = threads[rank];
    become(self);
    if (warp.polling) fail("waits at a barrier that can never complete: no thread is left to arrive");

    const Thread *lanes = threads + index * 32;
    unsigned absent = self.mask & warp.alive;
    for (unsigned lane : LanesOf{absent & warp.meeting})
      if (lanes[lane].operation == self.operation && lanes[lane].mask == self.mask) absent &= ~(1u << lane);
    unsigned lane = __builtin_ctz(absent);
    const Thread &other = lanes[lane];
    bool same_operation = (warp.meeting >> lane & 1) && other.operation == self.operation;
    stop(PL_HOST_FAILED,
         "a barrier can never complete: %s with mask 0x%08x waits for thread (%u, %u, %u), which waits in "
         "%s%s",
         self.operation->name, self.mask, other.index.x, other.index.y, other.index.z,
         awaited_by(index * 32 + lane), same_operation ? " with another mask" : "");
  }
};

}  // namespace pylaunch::host
