// __half and __half2 on the host device.
#pragma once

#include "../half_types.h"

PL_HALF_TYPES(__half, Float16)
PL_HALF_CONVERSIONS(__half, half)

#ifndef __CUDA_NO_HALF_OPERATORS__
PL_HALF_OPERATORS(__half, , , __hdiv, __half(1.0f))
#endif
#ifndef __CUDA_NO_HALF2_OPERATORS__
PL_HALF_OPERATORS(__half2, 2, b, __h2div, __half2(1.0f, 1.0f))
#endif

typedef __half half, __nv_half, nv_half;
typedef __half2 half2, __nv_half2, nv_half2;
typedef __half_raw __nv_half_raw;
typedef __half2_raw __nv_half2_raw;

#define CUDART_ZERO_FP16 __ushort_as_half(0x0000)
#define CUDART_NEG_ZERO_FP16 __ushort_as_half(0x8000)
#define CUDART_MIN_DENORM_FP16 __ushort_as_half(0x0001)
#define CUDART_ONE_FP16 __ushort_as_half(0x3c00)
#define CUDART_MAX_NORMAL_FP16 __ushort_as_half(0x7bff)
#define CUDART_INF_FP16 __ushort_as_half(0x7c00)
#define CUDART_NAN_FP16 __ushort_as_half(0x7fff)
