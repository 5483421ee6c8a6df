// Floating-point intrinsics: arithmetic and conversions with a named rounding, and reinterpreted bits.
#pragma once

#include "basics.h"

namespace pylaunch::host {

// Named by CUDA's suffixes: to nearest even, towards zero, up and down. The values are <fenv.h>'s.
#ifdef __x86_64__
enum Rounding { rn = 0, rz = 0xc00, ru = 0x800, rd = 0x400 };
#else
enum Rounding { rn = 0, rz = 0xc00000, ru = 0x400000, rd = 0x800000 };
#endif

int set_rounding(int rounding) asm("fesetround");

// Keeps the compiler from folding, moving or fusing the arithmetic on either side of a value.
template <class T>
T opaque(T value) {
  volatile T copy = value;
  return copy;
}

template <class Operation>
auto rounded(Rounding rounding, Operation operation) {
  if (rounding != rn) set_rounding(rounding);
  auto result = opaque(operation());
  if (rounding != rn) set_rounding(rn);
  return result;
}

inline double round_to_integer(double x, Rounding rounding) {
  if (rounding == rn) return __builtin_rint(x);
  if (rounding == rz) return __builtin_trunc(x);
  return rounding == ru ? __builtin_ceil(x) : __builtin_floor(x);
}

// Saturates, as a GPU does. What becomes of NaN depends on the widths.
template <class Integer, class Float>
Integer to_integer(Float x, Rounding rounding) {
  constexpr bool is_signed = Integer(-1) < 0;
  constexpr Integer top_bit = Integer(1ull << (8 * sizeof(Integer) - 1));
  constexpr Integer lowest = is_signed ? top_bit : 0, highest = Integer(~lowest);
  if (x != x) return sizeof(Float) == 8 || sizeof(Integer) == 8 ? top_bit : 0;
  double whole = round_to_integer(x, rounding);
  return whole <= double(lowest) ? lowest : whole >= double(highest) ? highest : Integer(whole);
}

template <class Float, class Number>
Float to_float(Number x, Rounding rounding) {
  if (rounding == rn) return Float(x);
  // Compilers convert from unsigned long long in steps that only suit rounding to nearest.
  if constexpr (is_same<Number, unsigned long long>)
    return x >> 63 ? 2 * to_float<Float>((long long)(x >> 1 | (x & 1)), rounding)
                   : to_float<Float>((long long)x, rounding);
  else
    return rounded(rounding, [=] { return Float(opaque(x)); });
}

}  // namespace pylaunch::host

// Expands `define` for each rounding.
#define PL_EACH_ROUNDING(define, ...) \
  define(rn, __VA_ARGS__) define(rz, __VA_ARGS__) define(ru, __VA_ARGS__) define(rd, __VA_ARGS__)

#define PL_ROUNDED(rounding, name, T, parameters, ...)     \
  inline T name##_##rounding parameters {                  \
    using namespace pylaunch::host;                        \
    return rounded(rounding, [=] { return __VA_ARGS__; }); \
  }
#define PL_ARITHMETIC(prefix, T, fma_name, root, fused)                           \
  PL_EACH_ROUNDING(PL_ROUNDED, prefix##add, T, (T a, T b), opaque(a) + opaque(b)) \
  PL_EACH_ROUNDING(PL_ROUNDED, prefix##sub, T, (T a, T b), opaque(a) - opaque(b)) \
  PL_EACH_ROUNDING(PL_ROUNDED, prefix##mul, T, (T a, T b), opaque(a) * b)         \
  PL_EACH_ROUNDING(PL_ROUNDED, prefix##div, T, (T a, T b), opaque(a) / b)         \
  PL_EACH_ROUNDING(PL_ROUNDED, prefix##rcp, T, (T a), 1 / opaque(a))              \
  PL_EACH_ROUNDING(PL_ROUNDED, prefix##sqrt, T, (T a), root(opaque(a)))           \
  PL_EACH_ROUNDING(PL_ROUNDED, fma_name, T, (T a, T b, T c), fused(opaque(a), b, c))
PL_ARITHMETIC(__f, float, __fmaf, __builtin_sqrtf, __builtin_fmaf)
PL_ARITHMETIC(__d, double, __fma, __builtin_sqrt, __builtin_fma)
inline float __frsqrt_rn(float x) { return 1 / __builtin_sqrt(x); }

#define PL_CONVERSION(rounding, name, convert, To, From) \
  inline To name##_##rounding(From x) { return pylaunch::host::convert<To>(x, pylaunch::host::rounding); }
#define PL_CONVERSIONS(name, Integer)                                           \
  PL_EACH_ROUNDING(PL_CONVERSION, __float2##name, to_integer, Integer, float)   \
  PL_EACH_ROUNDING(PL_CONVERSION, __double2##name, to_integer, Integer, double) \
  PL_EACH_ROUNDING(PL_CONVERSION, __##name##2float, to_float, float, Integer)   \
  PL_EACH_ROUNDING(PL_CONVERSION, __##name##2double, to_float, double, Integer)
PL_CONVERSIONS(int, int)
PL_CONVERSIONS(uint, unsigned)
PL_CONVERSIONS(ll, long long)
PL_CONVERSIONS(ull, unsigned long long)
PL_EACH_ROUNDING(PL_CONVERSION, __double2float, to_float, float, double)

#undef PL_ROUNDED
#undef PL_ARITHMETIC
#undef PL_CONVERSION
#undef PL_CONVERSIONS

inline int __float_as_int(float x) { return pylaunch::host::bits_as<int>(x); }
inline unsigned __float_as_uint(float x) { return pylaunch::host::bits_as<unsigned>(x); }
inline float __int_as_float(int x) { return pylaunch::host::bits_as<float>(x); }
inline float __uint_as_float(unsigned x) { return pylaunch::host::bits_as<float>(x); }
inline long long __double_as_longlong(double x) { return pylaunch::host::bits_as<long long>(x); }
inline double __longlong_as_double(long long x) { return pylaunch::host::bits_as<double>(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double((unsigned long long)high << 32 | unsigned(low));
}
inline float __saturatef(float x) { return x >= 1 ? 1 : x > 0 ? x : 0; }
