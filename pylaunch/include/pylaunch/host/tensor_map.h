// The host device's TMA descriptor, which its back end writes and <pylaunch/tma.cuh> reads. It is C and C++.
#ifndef PYLAUNCH_HOST_TENSOR_MAP_H
#define PYLAUNCH_HOST_TENSOR_MAP_H

#include <stdint.h>

// "TMA" and the version of this layout.
#define PL_HOST_TENSOR_MAP_TAG 0x01414d54u

// Dimensions are innermost first.
typedef struct {
  uint32_t tag;
  uint8_t rank, element_bytes;
  uint8_t interleave_bytes, swizzle_bytes;  // 0 for none
  uint64_t address;
  int64_t dims[5];
  int64_t strides[4];          // in bytes, of dimensions 1 and up
  uint16_t box[5];             // for im2col: channels, then pixels
  int16_t lower[3], upper[3];  // only for im2col
  uint8_t element_strides[5];
  uint8_t im2col, nan_fill, rounds_to_tf32;
  uint8_t type, l2_promotion;  // no copy depends on these; they make different descriptors differ
  uint8_t unused[8];
} pl_host_tensor_map;

#endif
