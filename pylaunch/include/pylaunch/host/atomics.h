// Atomic functions. They are plain overloads for CUDA's own types, so a kernel can add others.
#pragma once

#include "barrier.h"

namespace pylaunch::host {

// Replaces the value at `address` by `change` of it, and gives the old one.
template <class T, class Change>
T atomic_update(T *address, Change change) {
  T old, changed;
  __atomic_load(address, &old, __ATOMIC_RELAXED);
  do {
    changed = change(old);
  } while (!__atomic_compare_exchange(address, &old, &changed, true, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED));
  return old;
}

// An atomic that changes nothing is how a thread polls, for a lock or a flag.
template <class T>
T polled_if(bool unchanged, T old) {
  if (unchanged) poll();
  return old;
}

template <class T>
T atomic_exchange(T *address, T value) {
  T old;
  __atomic_exchange(address, &value, &old, __ATOMIC_ACQ_REL);
  return polled_if(old == value, old);
}

template <class T>
T atomic_compare_and_swap(T *address, T expected, T value) {
  T old = expected;
  __atomic_compare_exchange_n(address, &old, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
  return polled_if(old != expected || old == value, old);
}

}  // namespace pylaunch::host

// Every scope is the whole system here.
#define PL_ATOMIC(name, T, parameters, ...)                \
  inline T name parameters { return __VA_ARGS__; }         \
  inline T name##_block parameters { return __VA_ARGS__; } \
  inline T name##_system parameters { return __VA_ARGS__; }

#define PL_ATOMIC_FETCH(name, T, fetch, neutral) \
  PL_ATOMIC(name, T, (T * address, T value),     \
            pylaunch::host::polled_if(value == (T)neutral, fetch(address, value, __ATOMIC_ACQ_REL)))
#define PL_ATOMIC_UPDATE(name, T, ...)       \
  PL_ATOMIC(name, T, (T * address, T value), \
            pylaunch::host::atomic_update(address, [=](T old) { return __VA_ARGS__; }))
#define PL_ATOMIC_EXCHANGE(T) \
  PL_ATOMIC(atomicExch, T, (T * address, T value), pylaunch::host::atomic_exchange(address, value))
#define PL_ATOMIC_CAS(T)                                      \
  PL_ATOMIC(atomicCAS, T, (T * address, T expected, T value), \
            pylaunch::host::atomic_compare_and_swap(address, expected, value))
#define PL_ATOMIC_LOGIC(T)                                  \
  PL_ATOMIC_FETCH(atomicAnd, T, __atomic_fetch_and, -1)     \
  PL_ATOMIC_FETCH(atomicOr, T, __atomic_fetch_or, 0)        \
  PL_ATOMIC_FETCH(atomicXor, T, __atomic_fetch_xor, 0)      \
  PL_ATOMIC_UPDATE(atomicMin, T, value < old ? value : old) \
  PL_ATOMIC_UPDATE(atomicMax, T, value > old ? value : old)
#define PL_ATOMIC_INTEGER(T)                           \
  PL_ATOMIC_FETCH(atomicAdd, T, __atomic_fetch_add, 0) \
  PL_ATOMIC_LOGIC(T) PL_ATOMIC_EXCHANGE(T) PL_ATOMIC_CAS(T)

PL_ATOMIC_INTEGER(int)
PL_ATOMIC_INTEGER(unsigned)
PL_ATOMIC_INTEGER(unsigned long long)
PL_ATOMIC_LOGIC(long long)
PL_ATOMIC_CAS(unsigned short)
PL_ATOMIC_EXCHANGE(float)
PL_ATOMIC_FETCH(atomicSub, int, __atomic_fetch_sub, 0)
PL_ATOMIC_FETCH(atomicSub, unsigned, __atomic_fetch_sub, 0)
PL_ATOMIC_UPDATE(atomicInc, unsigned, old >= value ? 0 : old + 1)
PL_ATOMIC_UPDATE(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
PL_ATOMIC_UPDATE(atomicAdd, float, old + value)
PL_ATOMIC_UPDATE(atomicAdd, double, old + value)
// As on a GPU, each element is atomic by itself.
PL_ATOMIC(atomicAdd, float2, (float2 * address, float2 value),
          {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y)})
PL_ATOMIC(atomicAdd, float4, (float4 * address, float4 value),
          {atomicAdd(&address->x, value.x), atomicAdd(&address->y, value.y), atomicAdd(&address->z, value.z),
           atomicAdd(&address->w, value.w)})

#undef PL_ATOMIC
#undef PL_ATOMIC_FETCH
#undef PL_ATOMIC_UPDATE
#undef PL_ATOMIC_EXCHANGE
#undef PL_ATOMIC_CAS
#undef PL_ATOMIC_LOGIC
#undef PL_ATOMIC_INTEGER
