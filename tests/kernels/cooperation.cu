// Threads that wait for each other. Every kernel gives one int for each thread.
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda_fp16.h>

namespace cg = cooperative_groups;
constexpr unsigned ALL = 0xffffffff;

#define KERNEL(name)                                                                         \
  __device__ int name##_of(int t, int lane);                                                 \
  extern "C" __global__ void name(int *out) {                                                \
    int t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;             \
    out[blockIdx.x * blockDim.x * blockDim.y * blockDim.z + t] = name##_of(t, t % warpSize); \
  }                                                                                          \
  __device__ int name##_of(int t, int lane)

KERNEL(shuffle) { return __shfl_sync(ALL, t, 3 * t - 50); }
KERNEL(shuffle_in_parts) { return __shfl_sync(ALL, t, t + 11, 8); }
KERNEL(shuffle_up) { return __shfl_up_sync(ALL, t, 3, 16); }
KERNEL(shuffle_down) { return __shfl_down_sync(ALL, t, 5, 8); }
KERNEL(shuffle_xor) { return __shfl_xor_sync(ALL, t, 9, 8); }
KERNEL(shuffle_wide) { return __shfl_xor_sync(ALL, (long long)t << 40, 1) >> 40; }
KERNEL(shuffle_half) { return __half2int_rn(__shfl_xor_sync(ALL, make_half2(0, t), 2).y); }
KERNEL(shuffle_in_branches) {
  if (lane % 2) return __shfl_sync(0xaaaaaaaa, t, 7);
  return __shfl_sync(0x55555555, -t, 4);
}
KERNEL(ballots) { return __ballot_sync(ALL, t % 3 == 0); }
KERNEL(votes) {
  return __any_sync(ALL, t == 40) + 2 * __all_sync(ALL, t != 70) + 4 * __uni_sync(ALL, t < 33);
}
KERNEL(match_any) { return __match_any_sync(ALL, (long long)(t % 5) << 33); }
KERNEL(match_all) {
  int same;
  unsigned mask = __match_all_sync(ALL, t / 48, &same);
  return mask & (same ? 0xff : 0xff00);
}
KERNEL(reductions) {
  return __reduce_add_sync(ALL, t) + __reduce_min_sync(ALL, -t) * 10000 + __reduce_xor_sync(ALL, lane + 1u);
}
KERNEL(active_in_branches) {
  __syncwarp();
  if (lane < 10) return __activemask();
  return 0;
}

KERNEL(counting_barriers) {
  return __syncthreads_count(t % 3 == 0) + 1000 * __syncthreads_or(t == 5) +
         2000 * __syncthreads_and(t != 5) + 4000 * __syncthreads_and(t + 1);
}
KERNEL(syncwarp) {
  __shared__ int values[1024];
  values[t] = t;
  __syncwarp();
  return values[t ^ 31];
}

__device__ __noinline__ int rotate(int value, int times) {
  __shared__ int values[1024];
  if (times == 0) return value;
  volatile int local[5];  // a GPU thread has 1 KiB of stack
  for (int i = 0; i < 5; i++) local[i] = value + i;
  int t = cg::this_thread_block().thread_rank();
  values[t] = value;
  __syncthreads();
  int next = values[(t + 1) % 96];
  __syncthreads();
  return rotate(next, times - 1) + local[t % 5] - value - t % 5;
}
KERNEL(barriers_in_recursion) { return rotate(t, 3); }

// A thread waits for a later one, which on the host has not begun.
KERNEL(wait_on_volatile) {
  __shared__ volatile int flag;
  if (t == 0) flag = 0;
  __syncthreads();
  if (t == 95) flag = 7;
  while (t < 64 && flag == 0) {
  }
  return t < 64 ? flag : 7;
}
KERNEL(take_turns) {
  __shared__ int turn;
  if (t == 0) turn = 95;
  __syncthreads();
  while (atomicAdd(&turn, 0) != t) {
  }
  return atomicSub(&turn, 1);
}
KERNEL(locked_counter) {
  __shared__ int lock, count;
  if (t == 0) lock = count = 0;
  __syncthreads();
  while (atomicCAS(&lock, 0, 1) != 0) {
  }
  __threadfence_block();
  int seen = *(volatile int *)&count;
  __nanosleep(10);
  *(volatile int *)&count = seen + 1;
  __threadfence_block();
  atomicExch(&lock, 0);
  __syncthreads();
  return count;
}

KERNEL(tiles) {
  auto tile = cg::tiled_partition<4>(cg::tiled_partition<16>(cg::this_thread_block()));
  tile.sync();
  return tile.shfl_down(t, 1) + 100 * tile.ballot(t % 3 == 0) + 10000 * tile.meta_group_rank();
}
KERNEL(tile_reduce) {
  return cg::reduce(cg::tiled_partition<8>(cg::this_thread_block()), t, cg::greater<int>());
}
KERNEL(tile_scans) {
  cg::thread_block_tile<16> tile = cg::tiled_partition<16>(cg::this_thread_block());
  return cg::inclusive_scan(tile, t) + 10000 * cg::exclusive_scan(tile, 2);
}
KERNEL(large_tiles) {
  return cg::reduce(cg::tiled_partition<64>(cg::this_thread_block()), t, cg::plus<int>());
}

__device__ int sum_of(cg::thread_group group, int *scratch, int value) {
  scratch[group.thread_rank()] = value;
  group.sync();
  int sum = 0;
  for (int i = 0; i < group.size(); i++) sum += scratch[i];
  cg::sync(group);
  return sum;
}
KERNEL(any_group) {
  __shared__ int scratch[96];
  cg::thread_block block = cg::this_thread_block();
  int of_block = sum_of(block, scratch, 1);
  return of_block + sum_of(cg::tiled_partition(block, 8), scratch + t / 8 * 8, t);
}
KERNEL(partitions) {
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  cg::coalesced_group same = cg::labeled_partition(warp, lane % 3),
                      side = cg::binary_partition(warp, lane < 5);
  return cg::reduce(same, lane, cg::plus<int>()) + 1000 * same.thread_rank() + 100000 * side.size();
}
KERNEL(grid_rank) { return cg::this_grid().thread_rank() % 96 + cg::this_grid().size(); }

__device__ int squares[4] = {0, 1, 4, 9};
KERNEL(group_copy) {
  __shared__ int copy[4];
  cg::memcpy_async(cg::this_thread_block(), copy, squares, sizeof copy);
  cg::wait(cg::this_thread_block());
  return copy[t % 4];
}

// Those in `first` to `last` stay, and count themselves.
extern "C" __global__ void early_exits(int *out, int first, int last) {
  __shared__ int present[1024];
  int t = threadIdx.x;
  if (t < first || t > last) return;
  present[t] = t;
  __syncthreads();
  int mirrored = present[first + last - t];
  if (t % 2) return;
  out[t] = mirrored + 10000 * __syncthreads_count(1);
}

extern "C" __global__ void partial_warp(int *out) {
  unsigned mask = __ballot_sync(ALL, 1);
  out[threadIdx.x] = __reduce_add_sync(mask, 1) + 100 * __shfl_sync(mask, threadIdx.x, 2);
}

struct Totals {
  unsigned long long wide;
  long long lowest;
  double sum;
  float float_sum;
  int difference, highest;
  unsigned all, any, parity, up, down;
  half2 halves;
};

extern "C" __global__ void atomics(Totals *totals) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(&totals->wide, 1ull << 33);
  atomicMin(&totals->lowest, -((long long)i << 32));
  atomicAdd_system(&totals->sum, 0.5);
  atomicAdd(&totals->float_sum, 0.25f);
  atomicSub(&totals->difference, i);
  atomicMax(&totals->highest, i);
  atomicAnd(&totals->all, ~(1u << i % 8));
  atomicOr(&totals->any, 1u << i % 9);
  atomicXor(&totals->parity, i * i);
  atomicInc(&totals->up, 6);
  atomicDec(&totals->down, 6);
  if (i % 16 == 0) atomicAdd(&totals->halves, make_half2(1, -0.5));
}
