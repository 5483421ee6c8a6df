// What a library that `compile` made for the host device tells the host back end. It is C and C++.
// It includes nothing, because kernels written for NVRTC often define uint64_t themselves.
//
// For the kernel whose symbol is S, the library exports a pl_host_kernel named "pl_kernel_S". A function
// with no such record is a native block function.
#ifndef PYLAUNCH_HOST_ABI_H
#define PYLAUNCH_HOST_ABI_H

#define PL_HOST_ABI_VERSION 1
#define PL_HOST_KERNEL_PREFIX "pl_kernel_"

typedef struct {
  const void *params;  // 128-aligned
  unsigned grid[3], block[3];
  unsigned shared;  // dynamic shared memory, in bytes
} pl_host_launch;

typedef enum {
  PL_HOST_OK,
  PL_HOST_ASSERT,       // CUDA_ERROR_ASSERT
  PL_HOST_FAILED,       // CUDA_ERROR_LAUNCH_FAILED: a barrier that can never complete, a trap
  PL_HOST_UNSUPPORTED,  // UnsupportedError
  PL_HOST_NO_MEMORY,
} pl_host_outcome;

typedef struct {
  unsigned abi_version;
  unsigned max_threads;   // from __launch_bounds__, else 1024
  unsigned shared_bytes;  // static
  unsigned param_count;
  const unsigned *layout;  // offset and size of each parameter
  // Runs `count` blocks from `first`, numbered with x fastest, on the calling thread; many threads call
  // it at once. It stops at a fault and describes it, with block and thread, in `message`.
  pl_host_outcome (*run)(const pl_host_launch *launch, unsigned long first, unsigned long count,
                         char *message, unsigned long message_size);
} pl_host_kernel;

#endif
