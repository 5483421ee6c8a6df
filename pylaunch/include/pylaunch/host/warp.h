// What the lanes of a warp do together: __syncwarp, shuffles, votes, matches and reductions.
#pragma once

#include "scheduler.h"

namespace pylaunch::host {

[[gnu::noinline]] inline unsigned long long meet(const WarpOperation &operation, unsigned mask,
                                                 unsigned long long value = 0, unsigned operand = 0) {
  return Scheduler::of_block().meet(operation, mask, value, operand);
}

[[gnu::noinline]] inline unsigned active_lanes(unsigned place) {
  return Scheduler::of_block().converge(place);
}

// Put around a store to a volatile array, so that all lanes read before any writes, and the reverse.
// The places are numbered below those of __activemask.
inline void keep_step(unsigned place) { active_lanes(place); }

template <class T>
T value_type_of(const volatile T *);

template <class T>
decltype(auto) read_in_step(unsigned place, T &&source) {
  if constexpr (__is_class(decltype(value_type_of(&source)))) {  // a volatile one may not be copyable
    keep_step(place);
    return static_cast<T &&>(source);
  } else {
    auto value = source;
    keep_step(place);
    return value;
  }
}

inline void resolve_nothing(Thread *, unsigned) {}

inline void resolve_shuffle(Thread *lanes, unsigned group) {
  for (unsigned lane : LanesOf{group}) {
    unsigned source = lanes[lane].operand;
    lanes[lane].result = group >> source & 1 ? lanes[source].value : 0;
  }
}

inline void resolve_match(Thread *lanes, unsigned group) {
  for (unsigned lane : LanesOf{group}) {
    lanes[lane].result = 0;
    for (unsigned other : LanesOf{group})
      if (lanes[other].value == lanes[lane].value) lanes[lane].result |= 1u << other;
  }
}

template <class T, T (*Combine)(T, T)>
void resolve_reduction(Thread *lanes, unsigned group) {
  T total = lanes[__builtin_ctz(group)].value;
  for (unsigned lane : LanesOf{group & (group - 1)}) total = Combine(total, lanes[lane].value);
  for (unsigned lane : LanesOf{group}) lanes[lane].result = total;
}

// clang-format off
template <class T> T add_of(T a, T b) { return unsigned(a) + unsigned(b); }
template <class T> T min_of(T a, T b) { return a < b ? a : b; }
template <class T> T max_of(T a, T b) { return a > b ? a : b; }
template <class T> T and_of(T a, T b) { return a & b; }
template <class T> T or_of(T a, T b) { return a | b; }
template <class T> T xor_of(T a, T b) { return a ^ b; }
// clang-format on

template <class T, T (*Combine)(T, T)>
T reduce_lanes(unsigned mask, T value) {
  static constexpr WarpOperation operation = {"__reduce_sync", resolve_reduction<T, Combine>};
  return meet(operation, mask, value);
}

inline constexpr WarpOperation syncing = {"__syncwarp", resolve_nothing};
inline constexpr WarpOperation shuffling = {"__shfl_sync", resolve_shuffle};
inline constexpr WarpOperation matching = {"__match_sync", resolve_match};
inline constexpr WarpOperation voting = {"a warp vote", resolve_reduction<unsigned, or_of>};

// Passes a value of any size through `exchange`, eight bytes at a time.
template <class T, class Exchange>
T exchange_words(T value, Exchange exchange) {
  unsigned long long words[(sizeof(T) + 7) / 8] = {};
  __builtin_memcpy(words, (void *)&value, sizeof(T));
  for (auto &word : words) word = exchange(word);
  __builtin_memcpy((void *)&value, words, sizeof(T));
  return value;
}

template <class T>
T shuffle(unsigned mask, T value, unsigned source) {
  return exchange_words(value, [=](unsigned long long word) { return meet(shuffling, mask, word, source); });
}

// The first and last lane of the caller's part of the warp, when that is cut into parts of `width` lanes.
inline unsigned first_lane(int width) { return lane_in_warp() & (32 - width) & 31; }
inline unsigned last_lane(int width) { return first_lane(width) | ((width - 1) & 31); }

}  // namespace pylaunch::host

#define __activemask() pylaunch::host::active_lanes(__LINE__ << 12 | __COUNTER__ % 4096)

inline void __syncwarp(unsigned mask = 0xffffffff) { pylaunch::host::meet(pylaunch::host::syncing, mask); }

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize) {
  return pylaunch::host::shuffle(mask, value, pylaunch::host::first_lane(width) | (lane & (width - 1) & 31));
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  int lane = pylaunch::host::lane_in_warp(), source = lane - delta % 32;
  return pylaunch::host::shuffle(mask, value,
                                 source >= int(pylaunch::host::first_lane(width)) ? source : lane);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
  unsigned lane = pylaunch::host::lane_in_warp(), source = lane + delta % 32;
  return pylaunch::host::shuffle(mask, value, source <= pylaunch::host::last_lane(width) ? source : lane);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = warpSize) {
  unsigned lane = pylaunch::host::lane_in_warp(), source = lane ^ (lane_mask & 31);
  return pylaunch::host::shuffle(mask, value, source <= pylaunch::host::last_lane(width) ? source : lane);
}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return pylaunch::host::meet(pylaunch::host::voting, mask,
                              unsigned(predicate != 0) << pylaunch::host::lane_in_warp());
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }
inline int __uni_sync(unsigned mask, int predicate) {
  return __all_sync(mask, predicate) | !__any_sync(mask, predicate);
}

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  unsigned same = mask;
  pylaunch::host::exchange_words(value, [&](unsigned long long word) {
    return same &= pylaunch::host::meet(pylaunch::host::matching, mask, word);
  });
  return same;
}

template <class T>
unsigned __match_all_sync(unsigned mask, T value, int *all_same) {
  unsigned group = __ballot_sync(mask, true);
  *all_same = __match_any_sync(mask, value) == group;
  return *all_same ? group : 0;
}

#define PL_REDUCTION(name, T, combine)                                            \
  inline T name(unsigned mask, T value) {                                         \
    return pylaunch::host::reduce_lanes<T, pylaunch::host::combine>(mask, value); \
  }
PL_REDUCTION(__reduce_add_sync, int, add_of)
PL_REDUCTION(__reduce_min_sync, int, min_of)
PL_REDUCTION(__reduce_max_sync, int, max_of)
PL_REDUCTION(__reduce_add_sync, unsigned, add_of)
PL_REDUCTION(__reduce_min_sync, unsigned, min_of)
PL_REDUCTION(__reduce_max_sync, unsigned, max_of)
PL_REDUCTION(__reduce_and_sync, unsigned, and_of)
PL_REDUCTION(__reduce_or_sync, unsigned, or_of)
PL_REDUCTION(__reduce_xor_sync, unsigned, xor_of)
#undef PL_REDUCTION
