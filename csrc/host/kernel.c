#include "host/kernel.h"

#include <stdio.h>
#include <stdlib.h>

#include "host/module.h"
#include "pylaunch/host/abi.h"

enum { USUAL_BLOCK = 256 };

static pl_status find_code(pl_native_module *module, pl_kernel *kernel) {
  char *record_name = NULL;
  if (asprintf(&record_name, PL_HOST_KERNEL_PREFIX "%s", kernel->symbol) < 0) return pl_fail_malloc();
  size_t size = 0;
  pl_host_kernel *record = pl_host_module_object(module, record_name, &size);
  free(record_name);
  if (record && (size != sizeof *record || record->abi_version != PL_HOST_ABI_VERSION)) {
    return pl_fail(PL_BAD_CODE, "%s was compiled by another version of pylaunch: compile it again",
                   kernel->symbol);
  }
  kernel->state = record;
  kernel->handle = record ? record : pl_host_module_function(module, kernel->symbol);
  return kernel->handle ? PL_OK : pl_fail(PL_NOT_FOUND, "the module has no kernel %s", kernel->symbol);
}

pl_status pl_host_kernel_load(pl_device *device, pl_native_module *module, pl_kernel *kernel) {
  kernel->state = NULL;
  if (module) PL_TRY(find_code(module, kernel));
  const pl_host_kernel *record = kernel->state;
  kernel->max_threads = record ? record->max_threads : device->limits.threads;
  kernel->shared_bytes = record ? record->shared_bytes : 0;
  uint32_t limit = device->limits.shared;
  pl_store(kernel->shared_allowed, kernel->shared_bytes < limit ? limit - kernel->shared_bytes : 0);
  return PL_OK;
}

pl_status pl_host_kernel_param(pl_device *device, pl_kernel *kernel, size_t index, size_t *offset,
                               size_t *size) {
  const pl_host_kernel *record = kernel->state;
  if (!record) return pl_fail(PL_UNSUPPORTED, "a native block function does not describe its parameters");
  if (index >= record->param_count) return pl_fail(PL_NOT_FOUND, "there is no parameter %zu", index);
  *offset = record->layout[2 * index];
  *size = record->layout[2 * index + 1];
  return PL_OK;
}

pl_status pl_host_kernel_prepare(pl_device *device, pl_kernel *kernel, const pl_config *config) {
  const uint32_t *cluster = config->cluster;
  if (cluster[0] > 1 || cluster[1] > 1 || cluster[2] > 1) {
    return pl_fail(PL_UNSUPPORTED, "the host device has no thread block clusters: cluster=(%u, %u, %u)",
                   cluster[0], cluster[1], cluster[2]);
  }
  if (config->cooperative) return pl_fail(PL_UNSUPPORTED, "the host device has no cooperative launch");
  return PL_OK;
}

// A processor runs one block at a time.
pl_status pl_host_kernel_occupancy(pl_device *device, pl_kernel *kernel, uint32_t threads, uint32_t shared,
                                   int *blocks) {
  *blocks = threads <= kernel->max_threads && shared <= pl_load(kernel->shared_allowed);
  return PL_OK;
}

pl_status pl_host_kernel_suggest_block(pl_device *device, pl_kernel *kernel, int *threads) {
  *threads = kernel->max_threads < USUAL_BLOCK ? (int)kernel->max_threads : USUAL_BLOCK;
  return PL_OK;
}
