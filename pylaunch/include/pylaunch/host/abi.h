// What a library that `compile` made for the host device tells the host back end. It is C and C++.
//
// For the kernel whose symbol is S, the library exports a pl_host_kernel named "pl_kernel_S". A function
// with no such record is a native block function.
#ifndef PYLAUNCH_HOST_ABI_H
#define PYLAUNCH_HOST_ABI_H

#include <stddef.h>
#include <stdint.h>

#define PL_HOST_ABI_VERSION 1
#define PL_HOST_KERNEL_PREFIX "pl_kernel_"

typedef struct {
  const void *params;  // 128-aligned
  uint32_t grid[3], block[3];
  uint32_t shared;  // dynamic shared memory, in bytes
} pl_host_launch;

typedef enum {
  PL_HOST_OK,
  PL_HOST_ASSERT,       // CUDA_ERROR_ASSERT
  PL_HOST_FAILED,       // CUDA_ERROR_LAUNCH_FAILED: a barrier that can never complete, a trap
  PL_HOST_UNSUPPORTED,  // UnsupportedError
  PL_HOST_NO_MEMORY,
} pl_host_outcome;

typedef struct {
  uint32_t abi_version;
  uint32_t max_threads;   // from __launch_bounds__, else 1024
  uint32_t shared_bytes;  // static
  uint32_t param_count;
  const uint32_t *layout;  // offset and size of each parameter
  // Runs `count` blocks from `first`, numbered with x fastest, on the calling thread; many threads call
  // it at once. It stops at a fault and describes it, with block and thread, in `message`.
  pl_host_outcome (*run)(const pl_host_launch *launch, uint64_t first, uint64_t count, char *message,
                         size_t message_size);
} pl_host_kernel;

#endif
