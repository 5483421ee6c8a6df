// The 8-bit floating-point types on the host device. They only store: all arithmetic is in a wider type.
#pragma once

#include "cuda_bf16.h"

typedef unsigned char __nv_fp8_storage_t;
typedef unsigned short __nv_fp8x2_storage_t;
typedef unsigned __nv_fp8x4_storage_t;

enum __nv_saturation_t { __NV_NOSAT, __NV_SATFINITE };
enum __nv_fp8_interpretation_t { __NV_E4M3, __NV_E5M2 };

inline __nv_fp8_storage_t __nv_cvt_double_to_fp8(double x, __nv_saturation_t saturate,
                                                 __nv_fp8_interpretation_t format) {
  using namespace pylaunch::host;
  return format == __NV_E4M3 ? Float8E4M3::encode(x, rn, saturate) : Float8E5M2::encode(x, rn, saturate);
}

inline __half_raw __nv_cvt_fp8_to_halfraw(__nv_fp8_storage_t x, __nv_fp8_interpretation_t format) {
  using namespace pylaunch::host;
  return __half(format == __NV_E4M3 ? Float8E4M3::decode(x) : Float8E5M2::decode(x));
}

inline __half2_raw __nv_cvt_fp8x2_to_halfraw2(__nv_fp8x2_storage_t x, __nv_fp8_interpretation_t format) {
  return {__nv_cvt_fp8_to_halfraw(x, format).x, __nv_cvt_fp8_to_halfraw(x >> 8, format).x};
}

#define PL_TO_FP8(name, T, Value)                                                                     \
  inline __nv_fp8_storage_t name(T x, __nv_saturation_t saturate, __nv_fp8_interpretation_t format) { \
    return __nv_cvt_double_to_fp8(Value(x), saturate, format);                                        \
  }
#define PL_TO_FP8X2(name, T, Pair)                                                                      \
  inline __nv_fp8x2_storage_t name(T a, __nv_saturation_t saturate, __nv_fp8_interpretation_t format) { \
    return __nv_cvt_double_to_fp8(Pair(a).x, saturate, format) |                                        \
           __nv_cvt_double_to_fp8(Pair(a).y, saturate, format) << 8;                                    \
  }
PL_TO_FP8(__nv_cvt_float_to_fp8, float, float)
PL_TO_FP8(__nv_cvt_halfraw_to_fp8, __half_raw, __half)
PL_TO_FP8(__nv_cvt_bfloat16raw_to_fp8, __nv_bfloat16_raw, __nv_bfloat16)
PL_TO_FP8X2(__nv_cvt_double2_to_fp8x2, double2, double2)
PL_TO_FP8X2(__nv_cvt_float2_to_fp8x2, float2, float2)
PL_TO_FP8X2(__nv_cvt_halfraw2_to_fp8x2, __half2_raw, __half2)
PL_TO_FP8X2(__nv_cvt_bfloat16raw2_to_fp8x2, __nv_bfloat162_raw, __nv_bfloat162)

#define PL_FP8_TO_INTEGER(Integer)                                                \
  explicit operator Integer() const {                                             \
    return pylaunch::host::to_integer<Integer>(float(*this), pylaunch::host::rz); \
  }

#define PL_FP8_TYPES(One, Two, Four, format)                                                       \
  struct One {                                                                                     \
    __nv_fp8_storage_t __x;                                                                        \
    One() = default;                                                                               \
    template <class Number>                                                                        \
    explicit One(Number x) : __x(__nv_cvt_double_to_fp8(double(x), __NV_SATFINITE, format)) {}     \
    explicit operator __half() const { return __nv_cvt_fp8_to_halfraw(__x, format); }              \
    explicit operator float() const { return operator __half(); }                                  \
    explicit operator double() const { return float(*this); }                                      \
    explicit operator __nv_bfloat16() const { return float(*this); }                               \
    explicit operator bool() const { return float(*this) != 0; }                                   \
    PL_FP8_TO_INTEGER(signed char)                                                                 \
    PL_FP8_TO_INTEGER(unsigned char)                                                               \
    PL_FP8_TO_INTEGER(short)                                                                       \
    PL_FP8_TO_INTEGER(unsigned short)                                                              \
    PL_FP8_TO_INTEGER(int)                                                                         \
    PL_FP8_TO_INTEGER(unsigned) PL_FP8_TO_INTEGER(long long) PL_FP8_TO_INTEGER(unsigned long long) \
  };                                                                                               \
  struct Two {                                                                                     \
    __nv_fp8x2_storage_t __x;                                                                      \
    Two() = default;                                                                               \
    template <class Pair>                                                                          \
    explicit Two(Pair a) : __x(One(a.x).__x | One(a.y).__x << 8) {}                                \
    explicit operator __half2() const { return __nv_cvt_fp8x2_to_halfraw2(__x, format); }          \
    explicit operator float2() const { return __half22float2(operator __half2()); }                \
  };                                                                                               \
  struct Four {                                                                                    \
    __nv_fp8x4_storage_t __x;                                                                      \
    Four() = default;                                                                              \
    template <class Pair>                                                                          \
    explicit Four(Pair low, Pair high) : __x(Two(low).__x | unsigned(Two(high).__x) << 16) {}      \
    template <class Quad>                                                                          \
    explicit Four(Quad a) : Four(double2{a.x, a.y}, double2{a.z, a.w}) {}                          \
    explicit operator float4() const {                                                             \
      __half2 low = __nv_cvt_fp8x2_to_halfraw2(__x, format),                                       \
              high = __nv_cvt_fp8x2_to_halfraw2(__x >> 16, format);                                \
      return {low.x, low.y, high.x, high.y};                                                       \
    }                                                                                              \
  };
PL_FP8_TYPES(__nv_fp8_e4m3, __nv_fp8x2_e4m3, __nv_fp8x4_e4m3, __NV_E4M3)
PL_FP8_TYPES(__nv_fp8_e5m2, __nv_fp8x2_e5m2, __nv_fp8x4_e5m2, __NV_E5M2)

#undef PL_TO_FP8
#undef PL_TO_FP8X2
#undef PL_FP8_TO_INTEGER
#undef PL_FP8_TYPES
