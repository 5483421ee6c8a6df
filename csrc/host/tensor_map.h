// This back end's entry for TMA descriptors.
#ifndef PL_HOST_TENSOR_MAP_H
#define PL_HOST_TENSOR_MAP_H

#include "core/tensor_map.h"

pl_status pl_host_tensor_map_encode(pl_device *device, const pl_tensor_map *map, void *encoded);

#endif
