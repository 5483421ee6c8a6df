// What kernels use of the driver's header: the tensor map, as an opaque parameter.
#pragma once

#include <stdint.h>

typedef struct alignas(64) CUtensorMap_st {
  uint64_t opaque[16];
} CUtensorMap;
