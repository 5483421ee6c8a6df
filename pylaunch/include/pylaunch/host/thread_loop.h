// The loops over blocks and threads, shaped so that a kernel inlined into them vectorises along x.
#pragma once

#include "integers.h"
#include "state.h"

namespace pylaunch::host {

// Runs the threads that share y and z. It ends early if one has had to wait.
template <class Body>
[[gnu::always_inline]] inline void for_each_x(unsigned block, unsigned width, Body thread) {
  if (width - 1 >= 1024) __builtin_unreachable();
  finish_block = nullptr;
  blockIdx.x = block;
  blockDim.x = width;
  // Only where the usual `blockIdx.x * blockDim.x + threadIdx.x` cannot wrap, and is what the loop counts,
  // does the compiler see that neighbouring threads use neighbouring addresses.
  if (block * width < 0x7fffffffu - 2048) {
    const int first = block * width, end = first + int(width);
    for (int index = first; index < end && !finish_block; index++) {
      threadIdx.x = index - first;
      thread();
    }
  } else {
    for (unsigned x = 0; x < width && !finish_block; x++) {
      threadIdx.x = x;
      run.call_kernel(run.launch->params);
    }
  }
}

template <class Body>
[[gnu::always_inline]] inline void for_each_thread(unsigned block, dim3 size, Body thread) {
  for (unsigned z = 0; z < size.z; z++) {
    threadIdx.z = z;
    for (unsigned y = 0; y < size.y; y++) {
      threadIdx.y = y;
      for_each_x(block, size.x, thread);
      if (finish_block) return finish_block();
    }
  }
}

template <class Body>
[[gnu::always_inline]] inline void for_each_block(Body thread) {
  const dim3 grid(gridDim.x, gridDim.y), size(blockDim.x, blockDim.y, blockDim.z);
  unsigned x = blockIdx.x;
  for (unsigned long left = run.block_count; left; left--) {
    for_each_thread(x, size, thread);
    if (++x < grid.x) continue;
    x = 0;
    if (++blockIdx.y < grid.y) continue;
    blockIdx.y = 0;
    blockIdx.z++;
  }
}

// pylaunch/_host_rewriter.py puts the next two in front of bounds checks. Each is true only if its comparison
// holds, whatever `index` is. For threadIdx.x plus a constant it is also the same along x, so the compiler
// makes a copy of the loop that has no check and needs no masks.

template <class T>
constexpr bool is_index =
    is_same<T, int> || is_same<T, unsigned> || is_same<T, long> || is_same<T, unsigned long> ||
    is_same<T, long long> || is_same<T, unsigned long long>;

// A row that ends below this cannot wrap.
template <class T>
constexpr long row_limit = (1ul << (8 * sizeof(T) - 1)) - 1;

// What the index would be at x = 0, computed in the width in which the kernel seems to have added x.
template <class T>
[[gnu::always_inline]] inline unsigned long row_start(T index) {
  bool fits = index == T(unsigned(index));
  if (sizeof(T) == 4 || (__builtin_constant_p(fits) && fits)) return unsigned(index) - threadIdx.x;
  return index - T(threadIdx.x);
}

template <class T, class Bound>
[[gnu::always_inline]] constexpr bool row_below(T index, Bound bound) {
  if constexpr (is_index<T> && is_index<Bound>) {
    if (__builtin_is_constant_evaluated()) return false;
    long width = blockDim.x, end = min(long(bound), row_limit<T>);
    return row_start(index) < (unsigned long)(max(end, width - 1) - (width - 1));
  }
  return false;
}

template <class T>
[[gnu::always_inline]] constexpr bool row_above(T index, unsigned small_bound) {
  if constexpr (is_index<T>)
    return !__builtin_is_constant_evaluated() && row_start(index) - small_bound - 1 < row_limit<T> - 2048;
  return false;
}

}  // namespace pylaunch::host
