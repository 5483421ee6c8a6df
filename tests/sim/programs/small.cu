// For the tests of streams, arrays, faults and coverage. They find a line by the comment that ends it.
#include <cassert>

#define I (blockIdx.x * blockDim.x + threadIdx.x)

extern "C" __global__ void put(int *y, int value) {
  y[I] = value;  // put
}

extern "C" __global__ void copy(int *y, const int *x, int shift) {
  y[I] = x[(int)I + shift];  // copy
}

extern "C" __global__ void increase(int *y, const int *x) {
  y[I] = x[I] + 1;  // increase
}

extern "C" __global__ void put_through_const(const int *y) { const_cast<int *>(y)[I] = 7; }

extern "C" __global__ void count(int *total) { atomicAdd(total, 1); }

extern "C" __global__ void publish(int *data, int *flag) {
  *data = 5;
  __threadfence();
  atomicExch(flag, 1);
}

extern "C" __global__ void receive(int *y, const int *data, volatile int *flag) {
  while (!*flag) {
  }
  *y = *data;
}

__device__ __forceinline__ void add_to(int *total, int value) {
  *total += value;  // inlined
}

extern "C" __global__ void race_twice(int *y) {
#pragma unroll
  for (int i = 0; i < 8; i++) add_to(y + i, I + 1);  // first race
  y[8] = I;                                          // second race
}

extern "C" __global__ void race_late(int *y) {
  y[I] = I;
  if (I == gridDim.x * blockDim.x - 1) y[0] = -1;
}

// Each thread writes `each` bytes, at a place that an odd `scatter` chooses. Then the last one reads byte
// `at`.
extern "C" __global__ void sweep(unsigned char *y, int *seen, int each, unsigned scatter, int at) {
  unsigned threads = gridDim.x * blockDim.x, first = I * scatter % threads * each;
#pragma unroll 1
  for (int i = 0; i < each; i++) y[first + i] = 1;  // sweep
  if (I == threads - 1 && at >= 0) *seen = y[at];   // look back
}

extern "C" __global__ void put_pairs(int *y, int step) {
  y[step * I] = 1;      // first of a pair
  y[step * I + 1] = 2;  // second of a pair
}

extern "C" __global__ void put_every_and_signal(unsigned char *y, int step, int *flag) {
  y[I * step] = 1;
  __threadfence();
  if (I == 0) atomicExch(flag, 1);
}

extern "C" __global__ void put_every(unsigned char *y, int step) { y[I * step] = 1; }

extern "C" __global__ void agree(int *y, int *flags) {
  y[I] = I;
  flags[blockIdx.x / 4] = blockIdx.x / 4 + 1;
}

extern "C" __global__ void sum(float *total, int *order, int *next, const float *x) {
  atomicAdd(total, x[I]);
  order[atomicAdd(next, 1)] = I;
}

__device__ __noinline__ int descend(volatile int *depth) { return *depth ? descend(depth) * *depth : 0; }

extern "C" __global__ void fail(int *y, int how) {
  if (blockIdx.x < 2 || threadIdx.x != 37) return;
  if (how == 0) *(volatile int *)(size_t)y[0] = 1;  // null
  if (how == 1) __trap();                           // trap
  if (how == 2) assert(y[0] == 1);                  // assert
  if (how == 3) y[1] = ((int (*)())y)();            // call
  if (how == 4) free(y);                            // free
  if (how == 5) y[0] = 1, y[1] = descend(y);        // stack
}

extern "C" __global__ void wait_in_vain() {
  __shared__ volatile int flag;
  flag = 0;
  __syncthreads();
  while (!flag) {  // poll
  }
}

extern "C" __global__ void endless(volatile unsigned *y) {
  for (unsigned value = 1; value; value = value * 3 | 1) y[I] = value;  // endless
}

extern "C" __global__ void branch(int *y, int limit) {
  if (threadIdx.x < limit) {
    atomicAdd(y, 1);  // taken
  }
  if (limit < 0) {
    atomicMax(y, 9);  // not taken
  }
}
