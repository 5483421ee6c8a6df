// Kernels as textbooks write them.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_fp16.h>

namespace cg = cooperative_groups;

extern "C" __global__ void saxpy(float a, const float *__restrict__ x, float *__restrict__ y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

template <class T>
__global__ void tree_sum(const T *values, T *total, unsigned n) {
  extern __shared__ unsigned char memory[];
  T *partial = reinterpret_cast<T *>(memory);
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  partial[threadIdx.x] = i < n ? values[i] : 0;
  __syncthreads();
  for (unsigned stride = blockDim.x / 2; stride > 0; stride /= 2) {
    if (threadIdx.x < stride) partial[threadIdx.x] += partial[threadIdx.x + stride];
    __syncthreads();
  }
  if (threadIdx.x == 0) atomicAdd(total, partial[0]);
}
template __global__ void tree_sum<int>(const int *, int *, unsigned);
template __global__ void tree_sum<double>(const double *, double *, unsigned);

template <class Combine>
__device__ __forceinline__ float across_block(float value, float neutral, Combine combine) {
  static __shared__ float of_warp[32];
  auto across_warp = [&](float x) {
#pragma unroll
    for (int offset = 16; offset > 0; offset /= 2) x = combine(x, __shfl_xor_sync(0xffffffff, x, offset));
    return x;
  };
  value = across_warp(value);
  __syncthreads();
  if (threadIdx.x % warpSize == 0) of_warp[threadIdx.x / warpSize] = value;
  __syncthreads();
  return across_warp(threadIdx.x % warpSize < blockDim.x / warpSize ? of_warp[threadIdx.x % warpSize]
                                                                    : neutral);
}

extern "C" __global__ void softmax(const float *in, float *out, int columns) {
  in += blockIdx.x * columns;
  out += blockIdx.x * columns;
  float peak = -1e30f, sum = 0;
  for (int j = threadIdx.x; j < columns; j += blockDim.x) peak = fmaxf(peak, in[j]);
  peak = across_block(peak, -1e30f, [](float a, float b) { return max(a, b); });
  for (int j = threadIdx.x; j < columns; j += blockDim.x) sum += out[j] = __expf(in[j] - peak);
  sum = across_block(sum, 0, [](float a, float b) { return a + b; });
  for (int j = threadIdx.x; j < columns; j += blockDim.x) out[j] /= sum;
}

// One warp for each row.
extern "C" __global__ void layer_norm(const half *in, half *out, int columns) {
  auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  int row = blockIdx.x * warp.meta_group_size() + warp.meta_group_rank();
  float sum = 0, squares = 0;
  for (int j = warp.thread_rank(); j < columns; j += warp.size()) {
    float x = __half2float(__ldg(&in[row * columns + j]));
    sum += x;
    squares += x * x;
  }
  float mean = cg::reduce(warp, sum, cg::plus<float>()) / columns;
  float scale = rsqrtf(cg::reduce(warp, squares, cg::plus<float>()) / columns - mean * mean + 1e-5f);
  for (int j = warp.thread_rank(); j < columns; j += warp.size())
    out[row * columns + j] = (float(in[row * columns + j]) - mean) * scale;
}

// Blelloch's exclusive scan, of two values a thread.
extern "C" __global__ void scan(const int *in, int *out) {
  extern __shared__ int tree[];
  int t = threadIdx.x, n = 2 * blockDim.x, offset = 1;
  tree[2 * t] = in[blockIdx.x * n + 2 * t];
  tree[2 * t + 1] = in[blockIdx.x * n + 2 * t + 1];
  for (int active = n / 2; active > 0; active /= 2, offset *= 2) {
    __syncthreads();
    if (t < active) tree[offset * (2 * t + 2) - 1] += tree[offset * (2 * t + 1) - 1];
  }
  if (t == 0) tree[n - 1] = 0;
  for (int active = 1; active < n; active *= 2) {
    offset /= 2;
    __syncthreads();
    if (t < active) {
      int left = offset * (2 * t + 1) - 1, right = left + offset, carried = tree[left];
      tree[left] = tree[right];
      tree[right] += carried;
    }
  }
  __syncthreads();
  out[blockIdx.x * n + 2 * t] = tree[2 * t];
  out[blockIdx.x * n + 2 * t + 1] = tree[2 * t + 1];
}

template <int Tile>
__global__ void __launch_bounds__(Tile *Tile)
    matmul(const float *a, const float *b, float *c, int m, int n, int k) {
  __shared__ float a_tile[Tile][Tile], b_tile[Tile][Tile];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * Tile + y, column = blockIdx.x * Tile + x;
  float sum = 0;
  for (int start = 0; start < k; start += Tile) {
    a_tile[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0;
    b_tile[y][x] = column < n && start + y < k ? b[(start + y) * n + column] : 0;
    __syncthreads();
#pragma unroll Tile
    for (int i = 0; i < Tile; i++) sum += a_tile[y][i] * b_tile[i][x];
    __syncthreads();
  }
  if (row < m && column < n) c[row * n + column] = sum;
}
template __global__ void matmul<16>(const float *, const float *, float *, int, int, int);

extern "C" __global__ void transpose(const int *in, int *out, int rows, int columns) {
  __shared__ int tile[32][33];
  int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 32 + threadIdx.y;
  for (int j = 0; j < 32; j += blockDim.y)
    if (x < columns && y + j < rows) tile[threadIdx.y + j][threadIdx.x] = in[(y + j) * columns + x];
  __syncthreads();
  x = blockIdx.y * 32 + threadIdx.x, y = blockIdx.x * 32 + threadIdx.y;
  for (int j = 0; j < 32; j += blockDim.y)
    if (x < rows && y + j < columns) out[(y + j) * rows + x] = tile[threadIdx.x][threadIdx.y + j];
}

extern "C" __global__ void histogram(const unsigned char *bytes, unsigned *counts, size_t n) {
  __shared__ unsigned local[256];
  for (int i = threadIdx.x; i < 256; i += blockDim.x) local[i] = 0;
  __syncthreads();
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
    atomicAdd(&local[bytes[i]], 1);
  __syncthreads();
  for (int i = threadIdx.x; i < 256; i += blockDim.x) atomicAdd(&counts[i], local[i]);
}

extern "C" __global__ void laplace(const int *in, int *out, int depth, int height, int width) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y, z = blockIdx.z * blockDim.z + threadIdx.z;
  if (x >= width - 1 || y >= height - 1 || z >= depth - 1) return;
  if (x > 0 && y > 0 && z > 0) {
    int plane = height * width, i = z * plane + y * width + x;
    out[i] =
        in[i - 1] + in[i + 1] + in[i - width] + in[i + width] + in[i - plane] + in[i + plane] - 6 * in[i];
  }
}

__constant__ int taps[7];

extern "C" __global__ void convolve(const int *in, int *out, int n) {
  __shared__ int window[128 + 6];
  for (int j = threadIdx.x; j < 128 + 6; j += blockDim.x) {
    int source = blockIdx.x * 128 + j - 3;
    window[j] = source >= 0 && source < n ? in[source] : 0;
  }
  __syncthreads();
  int i = blockIdx.x * 128 + threadIdx.x, sum = 0;
  for (int j = 0; j < 7; j++) sum += taps[6 - j] * window[threadIdx.x + j];
  if (i < n) out[i] = sum;
}

extern "C" __global__ void bitonic_sort(unsigned *keys) {
  extern __shared__ unsigned sorted[];
  unsigned t = threadIdx.x;
  sorted[t] = keys[blockIdx.x * blockDim.x + t];
  for (unsigned size = 2; size <= blockDim.x; size *= 2) {
    for (unsigned stride = size / 2; stride > 0; stride /= 2) {
      __syncthreads();
      unsigned mine = sorted[t], other = sorted[t ^ stride];
      __syncthreads();
      sorted[t] = !(t & size) == !(t & stride) ? min(mine, other) : max(mine, other);
    }
  }
  keys[blockIdx.x * blockDim.x + t] = sorted[t];
}

// One atomic for each warp.
extern "C" __global__ void keep_positive(const int *in, int *out, int *count, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n || in[i] <= 0) return;
  cg::coalesced_group active = cg::coalesced_threads();
  int start = active.thread_rank() == 0 ? atomicAdd(count, active.size()) : 0;
  out[active.shfl(start, 0) + active.thread_rank()] = in[i];
}

extern "C" __global__ void n_body(const float4 *bodies, float3 *accelerations, int n) {
  extern __shared__ float4 others[];
  float4 self = bodies[blockIdx.x * blockDim.x + threadIdx.x];
  float3 total = make_float3(0, 0, 0);
  for (int start = 0; start < n; start += blockDim.x) {
    others[threadIdx.x] = bodies[start + threadIdx.x];
    __syncthreads();
    for (int j = 0; j < blockDim.x; j++) {
      float dx = others[j].x - self.x, dy = others[j].y - self.y, dz = others[j].z - self.z;
      float inverse = rnorm4df(dx, dy, dz, 0.1f), pull = others[j].w * inverse * inverse * inverse;
      total = {total.x + pull * dx, total.y + pull * dy, total.z + pull * dz};
    }
    __syncthreads();
  }
  accelerations[blockIdx.x * blockDim.x + threadIdx.x] = total;
}

// The last block to finish combines the others' results.
__device__ unsigned blocks_done;

extern "C" __global__ void maximum(const int *in, volatile int *of_block, int *result, int n) {
  int peak = -0x7fffffff;
  for (int i = blockIdx.x * 32 + threadIdx.x; i < n; i += gridDim.x * 32) peak = max(peak, in[i]);
  peak = __reduce_max_sync(0xffffffff, peak);
  if (threadIdx.x != 0) return;
  of_block[blockIdx.x] = peak;
  __threadfence();
  if (atomicInc(&blocks_done, gridDim.x - 1) != gridDim.x - 1) return;
  for (int block = 0; block < gridDim.x; block++) peak = max(peak, of_block[block]);
  *result = peak;
}
