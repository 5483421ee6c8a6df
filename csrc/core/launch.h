// A kernel, and what one launch of it consists of.
#ifndef PL_CORE_LAUNCH_H
#define PL_CORE_LAUNCH_H

#include "core/status.h"

struct pl_kernel {
  pl_module *module;  // owns the kernel
  pl_kernel *next;
  const char *symbol;
  const char *name;  // for messages

  // Filled by the back end.
  void *handle;
  void *state;
  uint32_t registers, shared_bytes, local_bytes, max_threads;
  uint32_t required_cluster[3];     // zeros unless the code fixes it
  _Atomic uint32_t shared_allowed;  // dynamic shared memory that needs no further opting in
};

typedef struct {
  uint32_t grid[3], block[3];
  uint32_t cluster[3];  // zeros for none
  uint32_t shared;
  bool cooperative, pdl;
} pl_config;

typedef struct {
  pl_kernel *kernel;
  pl_config config;
  uint32_t param_bytes;
  const void *params;  // copied by whoever needs them after the call
} pl_launch;

// Refuses what the kernel or its device cannot do, naming value and limit, and opts into large shared
// memory and clusters. It leaves out the checks that need a grid or a block where that is all zeros.
pl_status pl_config_prepare(pl_kernel *kernel, const pl_config *config);

static inline bool pl_config_is_empty(const pl_config *config) {
  return PL_UNLIKELY(!config->grid[0]) || PL_UNLIKELY(!config->grid[1]) || PL_UNLIKELY(!config->grid[2]);
}

#endif
