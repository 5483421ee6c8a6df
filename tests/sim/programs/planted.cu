// Each kernel has one bug if PLANTED is 1, and none if it is 0. Its report must name the lines that end in
// `//!`. All take 256 floats in x, and leave their results in y. `raw` is 256 floats that nothing has
// written.
#include <cooperative_groups.h>
#include <cuda_pipeline.h>
#include <cuda/atomic>
#include <cuda/ptx>

namespace cg = cooperative_groups;
namespace ptx = cuda::ptx;

#define KERNEL(name) extern "C" __global__ void name(float *y, float *x, float *raw, int n)
#define BUG(wrong, right) (PLANTED ? (wrong) : (right))
#define T ((int)threadIdx.x)
#define I ((int)(blockIdx.x * blockDim.x + threadIdx.x))
constexpr unsigned ALL = 0xffffffff;

// Global memory

KERNEL(writes_one_past_the_end) {
  if (BUG(I <= n, I < n)) y[I] = 1;  //!
}

KERNEL(reads_one_past_the_end) {
  if (I < BUG(n, n - 1)) y[I] = x[I + 1];  //!
}

KERNEL(reads_before_the_start) {
  if (I >= BUG(0, 1)) y[I] = x[I - 1];  //!
}

KERNEL(reads_far_away) {
  y[I] = x[I + BUG((size_t)n << 30, 0)];  //!
}

KERNEL(writes_into_another_buffer) {
  volatile long long apart = x - y;
  y[I + BUG(apart, 0)] = 1;  //!
}

__device__ float table[8] = {1, 2, 3, 4, 5, 6, 7, 8};
KERNEL(reads_past_a_variable) {
  y[I] = table[I % BUG(9, 8)];  //!
}

KERNEL(overflows_an_index) {
  long long index = BUG(I * (n << 16), (long long)I * (n << 16));
  y[I] = x[index / (n << 16)];  //!
}

KERNEL(loads_a_misaligned_vector) {
  float4 four = reinterpret_cast<float4 *>(x + BUG(1, 4))[I % 8];  //!
  y[I] = four.x * four.y;
}

KERNEL(writes_past_its_malloc) {
  volatile float *own = (float *)malloc(BUG(12, 16));
  for (int i = 0; i < n / 64; i++) own[i] = x[I];  //!
  y[I] = own[0];
  free((void *)own);
}

KERNEL(reads_after_its_free) {
  volatile float *own = (float *)malloc(4);
  *own = x[I];
  if (PLANTED) free((void *)own);
  y[I] = *own;  //!
  if (!PLANTED) free((void *)own);
}

// Shared and local memory

KERNEL(runs_into_the_next_shared_array) {
  __shared__ float first[256], second[256];
  first[T] = x[T], second[T] = 1;
  __syncthreads();
  y[T] = first[BUG(T + 1, (T + 1) % n)] * second[T];  //!
}

KERNEL(needs_more_dynamic_shared_memory) {
  extern __shared__ float dynamic[];
  dynamic[BUG(2 * T, T)] = x[T];  //!
  __syncthreads();
  y[T] = dynamic[n - 1 - T];
}

KERNEL(runs_into_the_next_local_array) {
  float first[8], second[8];
  for (int i = 0; i < 8; i++) first[i] = x[i], second[i] = x[8 + i];
  y[T] = first[T % BUG(9, 8)] + second[T % 8];  //!
}

KERNEL(reads_a_block_that_has_exited) {
  __shared__ float own[128];
  auto cluster = cg::this_cluster();
  own[T] = x[I];
  cluster.sync();
  y[I] = cluster.map_shared_rank(own, cluster.block_rank() ^ 1)[T];  //!
  if (!PLANTED) cluster.sync();
}

// Races

KERNEL(lacks_a_barrier_before_a_read) {
  __shared__ float tile[256];
  tile[T] = x[T];  //!
  if (!PLANTED) __syncthreads();
  y[T] = tile[n - 1 - T];  //!
}

KERNEL(lacks_a_barrier_before_a_rewrite) {
  __shared__ float tile[256];
  float sum = 0;
  for (int round = 0; round < n / 128; round++) {
    tile[T] = x[T];  //!
    __syncthreads();
    sum += tile[n - 1 - T];  //!
    if (!PLANTED) __syncthreads();
  }
  y[T] = sum;
}

KERNEL(lacks_a_syncwarp) {
  __shared__ float tile[256];
  tile[T] = x[T];  //!
  if (!PLANTED) __syncwarp();
  y[T] = tile[T ^ 1];  //!
}

KERNEL(syncs_only_its_half_of_the_warp) {
  __shared__ float tile[256];
  tile[T] = x[T];  //!
  __syncwarp(T & 16 ? 0xffff0000 : 0xffff);
  y[T] = tile[T ^ BUG(16, 1)];  //!
}

KERNEL(counts_on_volatile_for_lockstep) {
  __shared__ volatile float tile[256];
  tile[T] = x[T];  //!
  if (!PLANTED) __syncwarp();
  y[T] = tile[T ^ 1];  //!
}

KERNEL(races_on_one_byte) {
  __shared__ unsigned char bytes[256];
  bytes[T] = T;  //!
  if (!PLANTED) __syncthreads();
  y[T] = bytes[T == 255 ? n - 256 : T];  //!
}

KERNEL(updates_without_an_atomic) {
  PLANTED ? y[0] += x[I] : atomicAdd(y, x[I]);  //!
}

KERNEL(lacks_a_barrier_after_zeroing_a_histogram) {
  __shared__ int bins[32];
  if (T < 32) bins[T] = 0;  //!
  if (!PLANTED) __syncthreads();
  atomicAdd(&bins[T % 32], 1);  //!
  __syncthreads();
  y[T] = bins[T % 32];
}

KERNEL(zeroes_a_sum_that_other_blocks_add_to) {
  if (PLANTED && I == 0) y[0] = 0;  //!
  __syncthreads();
  atomicAdd(y, x[I]);  //!
}

KERNEL(reads_a_sum_that_other_blocks_add_to) {
  if (T == 0) atomicAdd(x, 1);  //!
  if (!PLANTED) cg::this_grid().sync();
  if (blockIdx.x == gridDim.x - 1 && T == 0) y[0] = x[0];  //!
}

KERNEL(resets_a_sum_that_other_blocks_add_to) {
  atomicAdd(y, x[I]);  //!
  PLANTED ? __syncthreads() : cg::this_grid().sync();
  if (I == n - 1) y[0] = 7;  //!
}

KERNEL(counts_in_shared_memory_without_an_atomic) {
  __shared__ int count;
  if (T == 0) count = 0;
  __syncthreads();
  PLANTED ? count++ : atomicAdd(&count, 1);  //!
  __syncthreads();
  y[T] = count;
}

KERNEL(two_blocks_write_one_place) {
  y[BUG(T, I)] = x[I];  //!
}

KERNEL(reads_another_blocks_result) {
  raw[I] = x[I];  //!
  PLANTED ? __syncthreads() : cg::this_grid().sync();
  y[I] = raw[n - 1 - I];  //!
}

KERNEL(uses_an_atomic_of_too_narrow_a_scope) {
  PLANTED ? atomicAdd_block(y, x[I]) : atomicAdd(y, x[I]);  //!
}

__device__ unsigned finished;
KERNEL(sums_in_the_last_block_without_a_fence) {
  __shared__ bool is_last;
  raw[I] = x[I];  //!
  if (!PLANTED) __threadfence();
  __syncthreads();
  if (T == 0) is_last = atomicInc(&finished, gridDim.x - 1) == gridDim.x - 1;
  __syncthreads();
  for (int i = T; is_last && i < n; i += blockDim.x) y[i] = raw[i];  //!
}

KERNEL(waits_for_a_flag_without_an_acquire) {
  cuda::atomic_ref<unsigned, cuda::thread_scope_device> flag(finished);
  if (blockIdx.x == 0) raw[T] = x[T];  //!
  __syncthreads();
  if (blockIdx.x == 0 && T == 0) flag.store(1, cuda::memory_order_release);
  if (blockIdx.x == 1 && T == 0) {
    while (!flag.exchange(0, cuda::memory_order_relaxed)) {
    }
    if (!PLANTED) cuda::atomic_thread_fence(cuda::memory_order_acquire, cuda::thread_scope_device);
  }
  __syncthreads();
  y[I] = blockIdx.x ? raw[T] : x[T];  //!
}

KERNEL(syncs_the_wrong_named_barrier) {
  __shared__ float tile[256];
  tile[T] = x[T];  //!
  asm volatile("bar.sync %0, 128;" ::"r"(1 + BUG(T / 32 % 2, T / 128)) : "memory");
  y[T] = tile[T ^ 32];  //!
}

// Warps and barriers

KERNEL(has_a_barrier_under_a_branch) {
  __shared__ float tile[256];
  tile[T] = x[T];
  __syncthreads();
  for (int step = n / 2; step; step /= 2) {
    if (T < step) {
      tile[T] += tile[T + step];
      if (PLANTED) __syncthreads();  //!
    }
    if (!PLANTED) __syncthreads();
  }
  if (T == 0) y[0] = tile[0];
}

KERNEL(has_a_barrier_in_each_branch) {
  if (T < n / 2) {
    y[T] = x[T];
    if (PLANTED) __syncthreads();  //!
    raw[T] = 1;
  } else {
    raw[T] = 2;
    if (PLANTED) __syncthreads();  //!
    y[T] = x[T];
  }
}

KERNEL(has_a_short_mask) {
  y[T] = __shfl_xor_sync(BUG(0xffff, ALL), x[T], 1);  //!
}

KERNEL(names_lanes_that_skip_the_shuffle) {
  float value = x[T];
  if (T % 32 < 16) value = __shfl_xor_sync(BUG(ALL, 0xffff), value, 1);  //!
  y[T] = value;
}

KERNEL(uses_a_shuffle_from_an_exited_lane) {
  if (T >= 20) return;
  float next = __shfl_down_sync(ALL, x[T], 1);  //!
  if (T < BUG(20, 19)) y[T] = next;
}

KERNEL(waits_for_more_threads_than_there_are) {
  asm volatile("bar.sync 1, %0;" ::"r"(BUG(n + 32, n)));  //!
  y[T] = x[T];
}

// Uninitialised values

KERNEL(adds_to_unwritten_shared_memory) {
  __shared__ float tile[256];
  if (T < BUG(n - 1, n)) tile[T] = x[T];
  __syncthreads();
  y[T] = tile[n - 1 - T] + x[T];  //!
}

KERNEL(gives_unwritten_shared_memory_as_a_result) {
  __shared__ float tile[256];
  if (T < BUG(n - 1, n)) tile[T] = x[T];
  __syncthreads();
  y[T] = tile[n - 1 - T];  //!
}

KERNEL(adds_to_an_unwritten_buffer) {
  raw[I] = BUG(raw[I], 0) + x[I];  //!
  y[I] = raw[I];
}

KERNEL(counts_in_an_unwritten_histogram) {
  __shared__ int bins[8];
  if (!PLANTED && T < 8) bins[T] = 0;
  __syncthreads();
  atomicAdd(&bins[T % 8], 1);  //!
  __syncthreads();
  y[T] = bins[T % 8];
}

KERNEL(hides_a_nan_in_fmaxf) {
  y[I] = fmaxf(x[I], BUG(raw, x)[I]);  //!
}

KERNEL(hides_a_nan_by_a_factor_of_zero) {
  y[I] = x[I] + (n - 256) * BUG(raw, x)[I];  //!
}

KERNEL(branches_on_an_unwritten_value) {
  if (BUG(raw, x)[I] > 0) y[I] = x[I];  //!
}

KERNEL(indexes_by_an_unwritten_value) {
  y[I] = x[__float_as_int(BUG(raw, y)[I]) & 255];  //!
}

KERNEL(reads_an_unwritten_local_array) {
  float own[8];
  for (int i = 0; i < BUG(n / 64, n / 32); i++) own[i] = x[i];
  y[T] = own[T % 8] + 1;  //!
}

__device__ __noinline__ float twice(float value) { return 2 * value; }
KERNEL(passes_an_unwritten_value_through_a_call_and_shared_memory) {
  __shared__ float tile[256];
  tile[T] = twice(BUG(raw, x)[T]);  //!
  __syncthreads();
  y[T] = tile[n - 1 - T];  //!
}

// Asynchronous copies

KERNEL(never_waits_for_its_copy) {
  __shared__ float tile[256];
  __pipeline_memcpy_async(&tile[T], &x[T], 4);  //!
  __pipeline_commit();
  if (!PLANTED) __pipeline_wait_prior(0);
  __syncthreads();
  y[T] = tile[n - 1 - T];  //!
}

KERNEL(waits_for_one_copy_too_few) {
  __shared__ float tiles[2][256];
  for (auto tile : tiles) {
    __pipeline_memcpy_async(&tile[T], &x[T], 4);  //!
    __pipeline_commit();
  }
  __pipeline_wait_prior(1);
  y[T] = tiles[BUG(1, 0)][T];  //!
  __pipeline_wait_prior(0);
}

KERNEL(waits_after_the_barrier) {
  __shared__ float tile[256];
  __pipeline_memcpy_async(&tile[T], &x[T], 4);  //!
  __pipeline_commit();
  if (PLANTED) __syncthreads();
  __pipeline_wait_prior(0);
  if (!PLANTED) __syncthreads();
  y[T] = tile[n - 1 - T];  //!
}

struct Stage {
  alignas(128) float tile[256];
  uint64_t full;

  __device__ void start(unsigned arrivals = 1) {
    if (T == 0) ptx::mbarrier_init(&full, arrivals);
    ptx::fence_proxy_async();
    __syncthreads();
  }
  __device__ void load(const float *from, unsigned expected = sizeof tile) {
    if (T != 0) return;
    ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full, expected);
    ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, tile, from, sizeof tile, &full);
  }
  __device__ void wait(unsigned parity) {
    while (!ptx::mbarrier_try_wait_parity(&full, parity)) {
    }
  }
};

KERNEL(never_waits_for_its_bulk_copy) {
  __shared__ Stage stage;
  stage.start();
  stage.load(x);  //!
  PLANTED ? __syncthreads() : stage.wait(0);
  y[T] = stage.tile[T];  //!
}

KERNEL(waits_at_the_wrong_mbarrier) {
  __shared__ Stage first, second;
  first.start(), second.start();
  first.load(x);  //!
  second.load(x);
  if (!PLANTED) first.wait(0);
  second.wait(0);
  y[T] = first.tile[T];  //!
}

KERNEL(expects_too_many_bytes) {
  __shared__ Stage stage;
  stage.start();
  stage.load(x, BUG(2048, 1024));
  stage.wait(0);  //!
  y[T] = stage.tile[T];
}

KERNEL(expects_too_few_bytes) {
  __shared__ Stage stage;
  stage.start();
  stage.load(x, BUG(512, 1024));
  stage.wait(0);  //!
  y[T] = stage.tile[T];
}

KERNEL(expects_too_many_arrivals) {
  __shared__ Stage stage;
  stage.start(BUG(2, 1));
  stage.load(x);
  stage.wait(0);  //!
  y[T] = stage.tile[T];
}

KERNEL(expects_too_few_arrivals) {
  __shared__ Stage stage;
  stage.start(BUG(n / 2, n));
  stage.tile[T] = x[T];
  ptx::mbarrier_arrive(&stage.full);
  stage.wait(0);  //!
  y[T] = stage.tile[T];
}

KERNEL(waits_for_the_wrong_phase) {
  __shared__ Stage stage;
  stage.start();
  float sum = 0;
  for (int round = 0; round < n / 128; round++) {
    stage.load(x);
    stage.wait(BUG(0, round % 2));  //!
    sum += stage.tile[T];
    __syncthreads();
  }
  y[T] = sum;
}

KERNEL(rewrites_a_tile_that_is_being_stored) {
  __shared__ alignas(128) float tile[256];
  tile[T] = x[T];
  ptx::fence_proxy_async();
  __syncthreads();
  if (T == 0) {
    ptx::cp_async_bulk(ptx::space_global, ptx::space_shared, y, tile, sizeof tile);  //!
    ptx::cp_async_bulk_commit_group();
    if (!PLANTED) ptx::cp_async_bulk_wait_group_read(ptx::n32_t<0>());
  }
  __syncthreads();
  tile[T] = 0;  //!
}

// Arithmetic

KERNEL(divides_by_zero) {
  y[I] = n / (I + BUG(0, 1));  //!
}

KERNEL(takes_a_remainder_by_zero) {
  y[I] = ((long long)n << 32) % (I + BUG(0, 1));  //!
}
