// This back end's entries for TMA descriptors.
#ifndef PL_CUDA_TENSOR_MAP_H
#define PL_CUDA_TENSOR_MAP_H

#include "core/tensor_map.h"

pl_status pl_cuda_tensor_map_encode(pl_device *device, const pl_tensor_map *map, void *encoded);
pl_status pl_cuda_tensor_map_readdress(pl_device *device, const pl_tensor_map *map, void *encoded);

#endif
