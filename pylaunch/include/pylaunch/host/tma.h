// What <pylaunch/tma.cuh> does on the host: the copies of Hopper's TMA unit, bit for bit, and its barrier.
// A copy is complete when its call returns, which is one of the orders that a GPU allows.
#ifndef PYLAUNCH_HOST_TMA_H
#define PYLAUNCH_HOST_TMA_H

#include "tma_copy.h"

namespace pylaunch {
namespace detail {

struct BarrierState {
  uint64_t parity : 1, arrivals : 20, missing : 20;
  int64_t bytes : 23;  // still to land; below 0 if loads land before they are expected
};

inline void settle(BarrierState *barrier) {
  host::progress();
  if (barrier->missing || barrier->bytes) return;
  barrier->parity ^= 1;
  barrier->missing = barrier->arrivals;
}

inline void barrier_init(BarrierState *barrier, unsigned arrivals) { *barrier = {0, arrivals, arrivals, 0}; }

inline void barrier_arrive(BarrierState *barrier, unsigned bytes) {
  if (!barrier->missing) host::fail("arrives at a Barrier that expects no more arrivals in this phase");
  barrier->bytes += bytes;
  barrier->missing--;
  settle(barrier);
}

inline void barrier_wait(BarrierState *barrier, unsigned parity) {
  while (barrier->parity == parity) host::yield();
}

inline void land(BarrierState *barrier, unsigned bytes) {
  barrier->bytes -= bytes;
  settle(barrier);
}

template <int Rank>
inline void load(void *tile, const void *map, BarrierState *barrier, const int *at) {
  land(barrier, host::TmaCopy(map, tile, Rank, false).load(at));
}

template <int Rank>
inline void load_im2col(void *tile, const void *map, BarrierState *barrier, const int *at,
                        const int *offsets) {
  land(barrier, host::TmaCopy(map, tile, Rank, true).load_im2col(at, offsets));
}

template <int Rank>
inline void store(const void *map, const void *tile, const int *at) {
  host::TmaCopy(map, const_cast<void *>(tile), Rank, false).store(at);
}

template <int Pending>
inline void store_wait() {}
inline void fence_shared() {}
inline void acquire(const void *) {}

}  // namespace detail
}  // namespace pylaunch

#endif
