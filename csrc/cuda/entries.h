// The CUDA back end's entries, which core/backend.h describes. Each file fills its part of the table.
#ifndef PL_CUDA_ENTRIES_H
#define PL_CUDA_ENTRIES_H

#include "cuda/driver.h"

void pl_cuda_add_streams(pl_backend *backend);
void pl_cuda_add_memory(pl_backend *backend);
void pl_cuda_add_copies(pl_backend *backend);
void pl_cuda_add_staging(pl_backend *backend);
void pl_cuda_add_modules(pl_backend *backend);
void pl_cuda_add_launches(pl_backend *backend);
void pl_cuda_add_graphs(pl_backend *backend);

// The `extra` argument of a launch, which passes the parameters as one block.
typedef struct {
  size_t size;
  void *list[5];
} pl_cuda_extra;

static inline void **pl_cuda_extra_for(const pl_launch *launch, pl_cuda_extra *extra) {
  *extra = (pl_cuda_extra){launch->param_bytes,
                           {CU_LAUNCH_PARAM_BUFFER_POINTER, (void *)launch->params,
                            CU_LAUNCH_PARAM_BUFFER_SIZE, &extra->size, CU_LAUNCH_PARAM_END}};
  return launch->param_bytes ? extra->list : NULL;
}

#endif
