// Defines a 16-bit floating-point type, its pair and their conversions, under CUDA's names for them.
#pragma once

#include "half_arithmetic.h"

#define PL_HALF_CONSTRUCTOR(T, Number) \
  T(Number x) : __x(Format::encode(pylaunch::host::widen(x), pylaunch::host::rn)) {}

#define PL_HALF_TYPES(T, Encoding)                                         \
  struct T##_raw {                                                         \
    unsigned short x;                                                      \
  };                                                                       \
  struct alignas(4) T##2_raw {                                             \
    unsigned short x, y;                                                   \
  };                                                                       \
  struct T : pylaunch::host::HalfArithmetic<T> {                           \
    using Format = pylaunch::host::Encoding;                               \
    unsigned short __x;                                                    \
    T() = default;                                                         \
    constexpr T(T##_raw raw) : __x(raw.x) {}                               \
    T(float x) : __x(Format::nearest(x)) {}                                \
    PL_HALF_CONSTRUCTOR(T, double)                                         \
    PL_HALF_CONSTRUCTOR(T, int)                                            \
    PL_HALF_CONSTRUCTOR(T, unsigned)                                       \
    PL_HALF_CONSTRUCTOR(T, long)                                           \
    PL_HALF_CONSTRUCTOR(T, unsigned long)                                  \
    PL_HALF_CONSTRUCTOR(T, long long)                                      \
    PL_HALF_CONSTRUCTOR(T, unsigned long long)                             \
    template <class = void>                                                \
    void operator=(const T &other) volatile {                              \
      __x = other.__x;                                                     \
    }                                                                      \
    operator float() const { return Format::decode(__x); }                 \
    operator float() const volatile { return Format::decode(__x); }        \
    operator T##_raw() const { return {__x}; }                             \
  };                                                                       \
  struct alignas(4) T##2 : pylaunch::host::PairArithmetic<T, T##2> {       \
    T x, y;                                                                \
    T##2() = default;                                                      \
    constexpr T##2(const T &x, const T &y) : x(x), y(y) {}                 \
    constexpr T##2(T##2_raw raw) : x(T##_raw{raw.x}), y(T##_raw{raw.y}) {} \
    operator T##2_raw() const { return {x.__x, y.__x}; }                   \
  };

#define PL_HALF_FROM(rounding, function, T, Number)                                                        \
  inline T function##_##rounding(Number x) {                                                               \
    return T##_raw{(unsigned short)T::Format::encode(pylaunch::host::widen(x), pylaunch::host::rounding)}; \
  }
#define PL_HALF_TO(rounding, function, T, Integer)                                  \
  inline Integer function##_##rounding(T x) {                                       \
    return pylaunch::host::to_integer<Integer>(float(x), pylaunch::host::rounding); \
  }
#define PL_HALF_INTEGER(T, name, integer, Integer)                 \
  PL_EACH_ROUNDING(PL_HALF_FROM, __##integer##2##name, T, Integer) \
  PL_EACH_ROUNDING(PL_HALF_TO, __##name##2##integer, T, Integer)

// `name` is what CUDA's conversions call T.
#define PL_HALF_CONVERSIONS(T, name)                                     \
  PL_HALF_INTEGER(T, name, short, short)                                 \
  PL_HALF_INTEGER(T, name, ushort, unsigned short)                       \
  PL_HALF_INTEGER(T, name, int, int)                                     \
  PL_HALF_INTEGER(T, name, uint, unsigned)                               \
  PL_HALF_INTEGER(T, name, ll, long long)                                \
  PL_HALF_INTEGER(T, name, ull, unsigned long long)                      \
  PL_HALF_TO(rz, __##name##2char, T, signed char)                        \
  PL_HALF_TO(rz, __##name##2uchar, T, unsigned char)                     \
  PL_HALF_FROM(rz, __float2##name, T, float)                             \
  PL_HALF_FROM(ru, __float2##name, T, float)                             \
  PL_HALF_FROM(rd, __float2##name, T, float)                             \
  inline T __float2##name(float x) { return x; }                         \
  inline T __float2##name##_rn(float x) { return x; }                    \
  inline T __double2##name(double x) { return x; }                       \
  inline float __##name##2float(T x) { return x; }                       \
  inline short __##name##_as_short(T x) { return x.__x; }                \
  inline unsigned short __##name##_as_ushort(T x) { return x.__x; }      \
  inline T __ushort_as_##name(unsigned short x) { return T##_raw{x}; }   \
  inline T __short_as_##name(short x) { return __ushort_as_##name(x); }  \
  inline T##2 make_##name##2(T x, T y) { return {x, y}; }                \
  inline T##2 __halves2##name##2(T x, T y) { return {x, y}; }            \
  inline T##2 __##name##2##name##2(T x) { return {x, x}; }               \
  inline T##2 __float2##name##2_rn(float x) { return {x, x}; }           \
  inline T##2 __floats2##name##2_rn(float x, float y) { return {x, y}; } \
  inline T##2 __float22##name##2_rn(float2 a) { return {a.x, a.y}; }     \
  inline float2 __##name##22float2(T##2 a) { return {a.x, a.y}; }        \
  inline T __low2##name(T##2 a) { return a.x; }                          \
  inline T __high2##name(T##2 a) { return a.y; }                         \
  inline T##2 __low2##name##2(T##2 a) { return {a.x, a.x}; }             \
  inline T##2 __high2##name##2(T##2 a) { return {a.y, a.y}; }            \
  inline T##2 __lows2##name##2(T##2 a, T##2 b) { return {a.x, b.x}; }    \
  inline T##2 __highs2##name##2(T##2 a, T##2 b) { return {a.y, b.y}; }
