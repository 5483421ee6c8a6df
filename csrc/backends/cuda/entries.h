// The CUDA back end's tables, which runtime/hal/backend.h describes.
#pragma once

#include "backends/cuda/driver.h"

extern const pl_stream_ops pl_cuda_streams;
extern const pl_event_ops pl_cuda_events;
extern const pl_memory_ops pl_cuda_memory;
extern const pl_sharing_ops pl_cuda_sharing;
extern const pl_transfer_ops pl_cuda_transfers;
extern const pl_module_ops pl_cuda_modules;
extern const pl_launch_ops pl_cuda_launches;
extern const pl_cached_graph_ops pl_cuda_cached_graphs;
extern const pl_graph_ops pl_cuda_graphs;
extern const pl_tensor_map_ops pl_cuda_tensor_maps;

pl_status pl_cuda_copy_now(pl_device *device, pl_location target, pl_location source, size_t size);
// Lets `peer` reach the device's memory, if it can. Copies work without that, through the host.
void pl_cuda_admit_peer(pl_device *device, pl_device *peer);
// The arena's pool, or NULL unless other processes can open it.
CUmemoryPool pl_cuda_shareable_pool(pl_native_arena *arena);
pl_status pl_cuda_drain(pl_device *device);

// One dimension of the grid, as the driver counts it.
static inline uint32_t pl_cuda_grid(const pl_work *launch, int axis) {
  const pl_kernel *kernel = launch->kernel;
  return PL_UNLIKELY(kernel->grid_counts_clusters)
             ? launch->config.grid[axis] / kernel->required_cluster[axis]
             : launch->config.grid[axis];
}

// The next three need the device's scope.

// Now and then the driver waits here for running kernels to end.
pl_status pl_cuda_instantiate(pl_device *device, CUgraph graph, unsigned flags, CUgraphExec *executable);

// Sets `*function` at the first call, for good.
pl_status pl_cuda_load_own_kernel(pl_device *device, const char *ptx, const char *name, CUfunction *function);

// The launch that does a strided move.
typedef struct {
  CUfunction function;
  pl_work launch;
  struct {
    pl_move move;
    uint64_t count;
  } params;
} pl_cuda_mover;
pl_status pl_cuda_mover_for(pl_device *device, const pl_move *move, pl_cuda_mover *mover);

// The `extra` argument of a launch, which passes the parameters as one block.
typedef struct {
  size_t size;
  void *list[5];
} pl_cuda_extra;

static inline void **pl_cuda_extra_for(const pl_work *launch, pl_cuda_extra *extra) {
  *extra = (pl_cuda_extra){launch->param_bytes,
                           {CU_LAUNCH_PARAM_BUFFER_POINTER, (void *)launch->params,
                            CU_LAUNCH_PARAM_BUFFER_SIZE, &extra->size, CU_LAUNCH_PARAM_END}};
  return launch->param_bytes ? extra->list : NULL;
}
