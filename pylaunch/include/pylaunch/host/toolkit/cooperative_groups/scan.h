// Prefix sums over a tile or coalesced threads.
#pragma once

#include "reduce.h"

namespace cooperative_groups {

template <class T, class Operator = plus<T>>
T inclusive_scan(const details::collective &group, T value, Operator combine = {}) {
  return details::scan(group, value, combine);
}

template <class T, class Operator = plus<T>>
T exclusive_scan(const details::collective &group, T value, Operator combine = {}) {
  T earlier = group.shfl_up(details::scan(group, value, combine), 1);
  return group.thread_rank() ? earlier : T{};
}

}  // namespace cooperative_groups
