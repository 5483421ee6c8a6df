// Fences, and loads and stores with cache hints.
#pragma once

#include "barrier.h"

inline void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }  // a block has one worker
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }

// A launch begins only after the one before it has ended.
inline void cudaGridDependencySynchronize() {}
inline void cudaTriggerProgrammaticLaunchCompletion() {}

#define PL_LOAD(name)        \
  template <class T>         \
  T name(const T *address) { \
    return *address;         \
  }
#define PL_STORE(name)                                   \
  template <class T>                                     \
  void name(T *address, pylaunch::host::same<T> value) { \
    *address = value;                                    \
  }
PL_LOAD(__ldg)
PL_LOAD(__ldca)
PL_LOAD(__ldcs)
PL_LOAD(__ldlu)
PL_STORE(__stwb)
PL_STORE(__stcg)
PL_STORE(__stcs)
PL_STORE(__stwt)
#undef PL_LOAD
#undef PL_STORE

// These two read memory anew each time, so kernels poll with them.
template <class T>
T __ldcg(const T *address) {
  __threadfence_block();
  return *address;
}
template <class T>
T __ldcv(const T *address) {
  pylaunch::host::poll();
  return __ldcg(address);
}
