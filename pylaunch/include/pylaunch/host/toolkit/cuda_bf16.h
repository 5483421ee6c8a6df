// __nv_bfloat16 and __nv_bfloat162 on the host device.
#pragma once

#include "cuda_fp16.h"

PL_HALF_TYPES(__nv_bfloat16, Bfloat16)
PL_HALF_CONVERSIONS(__nv_bfloat16, bfloat16)

#ifndef __CUDA_NO_BFLOAT16_OPERATORS__
PL_HALF_OPERATORS(__nv_bfloat16, , , __hdiv, __nv_bfloat16(1.0f))
#endif
#ifndef __CUDA_NO_BFLOAT162_OPERATORS__
PL_HALF_OPERATORS(__nv_bfloat162, 2, b, __h2div, __nv_bfloat162(1.0f, 1.0f))
#endif

typedef __nv_bfloat16 nv_bfloat16;
typedef __nv_bfloat162 nv_bfloat162;

#define CUDART_ZERO_BF16 __ushort_as_bfloat16(0x0000)
#define CUDART_NEG_ZERO_BF16 __ushort_as_bfloat16(0x8000)
#define CUDART_MIN_DENORM_BF16 __ushort_as_bfloat16(0x0001)
#define CUDART_ONE_BF16 __ushort_as_bfloat16(0x3f80)
#define CUDART_MAX_NORMAL_BF16 __ushort_as_bfloat16(0x7f7f)
#define CUDART_INF_BF16 __ushort_as_bfloat16(0x7f80)
#define CUDART_NAN_BF16 __ushort_as_bfloat16(0x7fff)
