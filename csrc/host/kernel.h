// A host kernel is compiled CUDA C++, whose `state` is its pl_host_kernel record, or a native block
// function, which has no `state` and whose `handle` is its address.
#ifndef PL_HOST_KERNEL_H
#define PL_HOST_KERNEL_H

#include "core/device.h"

pl_status pl_host_kernel_load(pl_device *device, pl_native_module *module, pl_kernel *kernel);
pl_status pl_host_kernel_param(pl_device *device, pl_kernel *kernel, size_t index, size_t *offset,
                               size_t *size);
pl_status pl_host_kernel_prepare(pl_device *device, pl_kernel *kernel, const pl_config *config);
pl_status pl_host_kernel_occupancy(pl_device *device, pl_kernel *kernel, uint32_t threads, uint32_t shared,
                                   int *blocks);
pl_status pl_host_kernel_suggest_block(pl_device *device, pl_kernel *kernel, int *threads);

#endif
