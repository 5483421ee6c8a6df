// Right kernels that a simple checker would accuse. They take what those of planted.cu do.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_fp16.h>
#include <mma.h>
#include <cuda/atomic>

namespace cg = cooperative_groups;

#define KERNEL(name) extern "C" __global__ void name(float *y, float *x, float *raw, int n)
#define T ((int)threadIdx.x)
#define I ((int)(blockIdx.x * blockDim.x + threadIdx.x))
constexpr unsigned ALL = 0xffffffff;

__device__ unsigned finished;
KERNEL(sums_in_the_last_block) {
  __shared__ bool is_last;
  if (T == 0) {
    float sum = 0;
    for (int i = 0; i < blockDim.x; i++) sum += x[I + i];
    raw[blockIdx.x] = sum;
    __threadfence();
    is_last = atomicAdd(&finished, 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (!is_last) return;
  for (int i = T; i < gridDim.x; i += blockDim.x) atomicAdd(y, raw[i]);
  if (T == 0) finished = 0;
}

KERNEL(reads_an_atomic_sum_in_the_last_block) {
  atomicAdd(y + 1, x[I]);
  __threadfence();
  __syncthreads();
  if (T == 0 && atomicInc(&finished, gridDim.x - 1) == gridDim.x - 1) y[0] = y[1], y[1] = 0;
}

KERNEL(sums_in_the_last_thread) {
  raw[I] = x[I];
  __threadfence();
  if (atomicInc(&finished, n - 1) != n - 1) return;
  __threadfence();
  for (int i = 0; i < n; i++) y[0] += raw[i];
}

KERNEL(acquires_by_a_load_whose_result_it_drops) {
  cuda::atomic_ref<unsigned, cuda::thread_scope_device> count(finished);
  raw[I] = x[I];
  if (count.fetch_add(1, cuda::memory_order_release) != n - 1) return;
  count.load(cuda::memory_order_acquire);
  for (int i = 0; i < n; i++) y[0] += raw[i];
  count.store(0, cuda::memory_order_relaxed);
}

KERNEL(reads_a_counter_that_it_saw_complete) {
  if (T != 0) return;
  atomicAdd(y, 1);
  if (blockIdx.x != gridDim.x - 1) return;
  while (*(volatile float *)y < gridDim.x) {
  }
  atomicAdd(y, 1);
  y[1] = y[0];
}

__device__ int ready;
KERNEL(waits_for_a_later_block_and_clears_its_flag) {
  cuda::atomic_ref<int, cuda::thread_scope_device> flag(ready);
  if (blockIdx.x == 1) {
    raw[T] = x[T] + x[I];
    __syncthreads();
    if (T == 0) flag.store(1, cuda::memory_order_release);
    return;
  }
  while (T == 0 && !flag.load(cuda::memory_order_acquire)) {
  }
  __syncthreads();
  y[T] = raw[T];
  if (T == 5) ready = 0;
}

KERNEL(hands_over_by_a_volatile_flag) {
  __shared__ volatile int flag;
  __shared__ volatile float value;
  if (T == 0) flag = 0;
  __syncthreads();
  if (T == n - 1) value = x[T], flag = 1;
  while (!flag) {
  }
  y[T] = value;
}

KERNEL(stores_one_value_from_every_thread) {
  __shared__ float common;
  common = x[0];
  raw[0] = x[1];
  __syncthreads();
  y[I] = common + ((volatile float *)raw)[0];
}

KERNEL(writes_neighbouring_bytes) {
  __shared__ unsigned char bytes[256];
  __shared__ half halves[256];
  bytes[T] = T, halves[T] = x[T];
  __syncthreads();
  y[T] = bytes[n - 1 - T] + (float)halves[T ^ 1];
}

KERNEL(returns_before_a_barrier) {
  __shared__ float tile[256];
  if (T >= n - 56) {
    y[T] = -1;
    return;
  }
  tile[T] = x[T];
  __syncthreads();
  y[T] = tile[n - 57 - T];
}

KERNEL(leaves_a_loop_of_barriers_early) {
  __shared__ float tile[256];
  tile[T] = x[T];
  for (int step = n / 2; step; step /= 2) {
    __syncthreads();
    if (T >= step) return;
    tile[T] += tile[T + step];
  }
  y[0] = tile[0];
}

KERNEL(produces_and_consumes_by_named_barriers) {
  __shared__ float tile[128];
  if (T < 128) {
    tile[T] = x[T] + x[T + 128];
    asm volatile("bar.arrive 1, 256;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 256;" ::: "memory");
    y[T - 128] = tile[T - 128];
  }
}

KERNEL(reduces_in_tiles) {
  __shared__ float tile[256];
  auto eight = cg::tiled_partition<8>(cg::this_thread_block());
  tile[T] = x[T];
  eight.sync();
  y[T] = cg::reduce(eight, tile[T ^ 7], cg::plus<float>());
}

KERNEL(shuffles_from_absent_lanes) {
  if (T >= 20) return;
  float sum = x[T];
  for (int step = 16; step; step /= 2) {
    float other = __shfl_down_sync(ALL, sum, step);
    sum += T + step < 20 ? other : 0;
  }
  if (T == 0) y[0] = sum;
}

KERNEL(copies_padding) {
  __shared__ float tile[256], copy[256];
  if (T < n / 2) raw[T] = x[T] + x[T + 128];
  __syncthreads();
  tile[T] = raw[T];
  __syncthreads();
  copy[n - 1 - T] = tile[n - 1 - T];
  __syncthreads();
  float value = 2 * copy[T] - copy[T];
  y[T] = T < n / 2 ? value : 0;
}

struct alignas(16) Padded {
  char small;
  double large;
};
KERNEL(copies_a_struct_with_its_padding) {
  __shared__ Padded own[64];
  if (T < 64) own[T].small = 1, own[T].large = x[T];
  __syncthreads();
  if (T < 64) ((uint4 *)raw)[T] = ((uint4 *)own)[63 - T];
  __syncthreads();
  uint4 whole = ((uint4 *)raw)[T % 64];
  y[T] = (char)whole.x + __hiloint2double(whole.w, whole.z);
}

KERNEL(computes_on_half_of_a_pair) {
  __shared__ half2 pairs[256];
  pairs[T].x = x[T];
  __syncthreads();
  y[T] = __low2float(__hadd2(pairs[n - 1 - T], __float2half2_rn(1)));
}

KERNEL(multiplies_rows_of_padding) {
  using namespace nvcuda::wmma;
  __shared__ alignas(32) half left[256], right[256];
  __shared__ alignas(32) float product[256];
  if (T < n / 2) left[T] = x[T];
  right[T] = T / 16 == T % 16;
  __syncthreads();
  if (T < 32) {
    fragment<matrix_a, 16, 16, 16, half, row_major> a;
    fragment<matrix_b, 16, 16, 16, half, row_major> b;
    fragment<accumulator, 16, 16, 16, float> c;
    fill_fragment(c, 0);
    load_matrix_sync(a, left, 16), load_matrix_sync(b, right, 16);
    mma_sync(c, a, b, c);
    store_matrix_sync(product, c, 16, mem_row_major);
  }
  __syncthreads();
  if (T < n / 2) y[T] = product[T];
}

KERNEL(chooses_between_two_arrays) {
  __shared__ float first[256], second[256];
  float *from = first, *to = second;
  from[T] = (T & 1 ? x : x + n - 1 - 2 * T)[T];
  for (int round = 0; round < n / 128 + 1; round++) {
    __syncthreads();
    to[T] = from[n - 1 - T];
    float *was = from;
    from = to, to = was;
  }
  y[T] = from[T];
}

KERNEL(reuses_what_others_freed) {
  for (int round = 0; round < n / 128; round++) {
    volatile float *own = (float *)malloc(4);
    *own = x[I];
    y[I] += *own;
    free((void *)own);
  }
}

KERNEL(follows_a_list) {
  float **links = (float **)raw;
  if (T < 128) links[T] = T == 0 ? x : (float *)&links[T - 1];
  __syncthreads();
  float *at = links[T % 128];
  for (int i = 0; i < T % 128; i++) at = *(float **)at;
  y[T] = at[T];
}
