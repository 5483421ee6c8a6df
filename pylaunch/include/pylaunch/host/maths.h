// The mathematical functions: the C library's, declared as its own headers do, and those that CUDA adds.
#pragma once

#include "special.h"

// Each has a version for double, one with the suffix f, and an overload for float.
#define PL_OVERLOAD(name, Result, parameters, arguments)               \
  template <class T>                                                   \
  pylaunch::host::if_same<T, float, Result> name parameters noexcept { \
    return name##f arguments;                                          \
  }
#define PL_UNARY(name)                      \
  extern "C" double name(double) noexcept;  \
  extern "C" float name##f(float) noexcept; \
  PL_OVERLOAD(name, float, (T x), (x))
#define PL_BINARY(name)                            \
  extern "C" double name(double, double) noexcept; \
  extern "C" float name##f(float, float) noexcept; \
  PL_OVERLOAD(name, float, (T x, T y), (x, y))
#define PL_TO_INTEGER(name, Integer)          \
  extern "C" Integer name(double) noexcept;   \
  extern "C" Integer name##f(float) noexcept; \
  PL_OVERLOAD(name, Integer, (T x), (x))
#define PL_WITH_SECOND(name, Second)                \
  extern "C" double name(double, Second) noexcept;  \
  extern "C" float name##f(float, Second) noexcept; \
  PL_OVERLOAD(name, float, (T x, Second y), (x, y))
#define PL_WITH_ORDER(name)                      \
  extern "C" double name(int, double) noexcept;  \
  extern "C" float name##f(int, float) noexcept; \
  PL_OVERLOAD(name, float, (int n, T x), (n, x))
#define PL_ADDED(name, ...)                                                     \
  extern "C" inline double name(double x) noexcept { return __VA_ARGS__; }      \
  extern "C" inline float name##f(float x) noexcept { return name(double(x)); } \
  PL_OVERLOAD(name, float, (T x), (x))

// clang-format off
PL_UNARY(acos) PL_UNARY(acosh) PL_UNARY(asin) PL_UNARY(asinh) PL_UNARY(atan) PL_UNARY(atanh)
PL_UNARY(cos) PL_UNARY(cosh) PL_UNARY(sin) PL_UNARY(sinh) PL_UNARY(tan) PL_UNARY(tanh)
PL_UNARY(exp) PL_UNARY(exp2) PL_UNARY(exp10) PL_UNARY(expm1) PL_UNARY(sqrt) PL_UNARY(cbrt)
PL_UNARY(log) PL_UNARY(log2) PL_UNARY(log10) PL_UNARY(log1p) PL_UNARY(logb) PL_UNARY(fabs)
PL_UNARY(ceil) PL_UNARY(floor) PL_UNARY(trunc) PL_UNARY(round) PL_UNARY(rint) PL_UNARY(nearbyint)
PL_UNARY(erf) PL_UNARY(erfc) PL_UNARY(lgamma) PL_UNARY(tgamma)
PL_UNARY(j0) PL_UNARY(j1) PL_UNARY(y0) PL_UNARY(y1) PL_WITH_ORDER(jn) PL_WITH_ORDER(yn)
PL_BINARY(atan2) PL_BINARY(copysign) PL_BINARY(fdim) PL_BINARY(fmod) PL_BINARY(hypot)
PL_BINARY(nextafter) PL_BINARY(pow) PL_BINARY(remainder)
PL_TO_INTEGER(ilogb, int) PL_TO_INTEGER(lrint, long) PL_TO_INTEGER(lround, long)
PL_TO_INTEGER(llrint, long long) PL_TO_INTEGER(llround, long long)
PL_WITH_SECOND(frexp, int *) PL_WITH_SECOND(ldexp, int) PL_WITH_SECOND(scalbn, int)
PL_WITH_SECOND(scalbln, long)
    // clang-format on

    extern "C" {
  double fma(double, double, double) noexcept;
  float fmaf(float, float, float) noexcept;
  double modf(double, double *) noexcept;
  float modff(float, float *) noexcept;
  double remquo(double, double, int *) noexcept;
  float remquof(float, float, int *) noexcept;
  void sincos(double, double *, double *) noexcept;
  void sincosf(float, float *, float *) noexcept;
  double nan(const char *) noexcept;
  float nanf(const char *) noexcept;

  // Written out, so that they vectorise, and order the zeros as a GPU does.
  inline double fmin(double x, double y) noexcept { return pylaunch::host::smaller<long long>(x, y); }
  inline double fmax(double x, double y) noexcept { return pylaunch::host::larger<long long>(x, y); }
  inline float fminf(float x, float y) noexcept { return pylaunch::host::smaller<int>(x, y); }
  inline float fmaxf(float x, float y) noexcept { return pylaunch::host::larger<int>(x, y); }

  inline double rsqrt(double x) noexcept { return 1 / sqrt(x); }
  inline float rsqrtf(float x) noexcept { return 1 / sqrtf(x); }
}

PL_ADDED(rcbrt, 1 / cbrt(x))
PL_ADDED(sinpi, pylaunch::host::sine_of_half_turns(x))
PL_ADDED(cospi, pylaunch::host::cosine_of_half_turns(x))
PL_ADDED(erfinv, pylaunch::host::inverse_erf(x))
PL_ADDED(erfcinv, pylaunch::host::inverse_erfc(x))
PL_ADDED(erfcx, pylaunch::host::scaled_erfc(x))
PL_ADDED(normcdf, erfc(-x / sqrt(2.0)) / 2)
PL_ADDED(normcdfinv, -sqrt(2.0) * erfcinv(2 * x))
PL_ADDED(cyl_bessel_i0, pylaunch::host::modified_bessel(0, x))
PL_ADDED(cyl_bessel_i1, pylaunch::host::modified_bessel(1, x))

#define PL_FOR_BOTH_TYPES(f, T)                                                                       \
  inline void sincospi##f(T x, T *sine, T *cosine) { *sine = sinpi##f(x), *cosine = cospi##f(x); }    \
  inline T rhypot##f(T x, T y) { return 1 / hypot(double(x), double(y)); }                            \
  inline T norm##f(int count, const T *values) { return pylaunch::host::length(count, values); }      \
  inline T rnorm##f(int count, const T *values) { return 1 / pylaunch::host::length(count, values); } \
  inline T norm4d##f(T x, T y, T z, T w) { return hypot(hypot(double(x), y), hypot(double(z), w)); }  \
  inline T norm3d##f(T x, T y, T z) { return norm4d(x, y, z, 0); }                                    \
  inline T rnorm4d##f(T x, T y, T z, T w) { return 1 / norm4d(x, y, z, w); }                          \
  inline T rnorm3d##f(T x, T y, T z) { return 1 / norm3d(x, y, z); }                                  \
  inline T fdivide##f(T x, T y) { return x / y; }                                                     \
  inline T min(T x, T y) { return fmin##f(x, y); }                                                    \
  inline T max(T x, T y) { return fmax##f(x, y); }
PL_FOR_BOTH_TYPES(, double)
PL_FOR_BOTH_TYPES(f, float)

PL_OVERLOAD(fma, float, (T x, T y, T z), (x, y, z))
PL_OVERLOAD(fmin, float, (T x, T y), (x, y))
PL_OVERLOAD(fmax, float, (T x, T y), (x, y))
PL_OVERLOAD(rsqrt, float, (T x), (x))
PL_OVERLOAD(modf, float, (T x, T *whole), (x, whole))
PL_OVERLOAD(remquo, float, (T x, T y, int *quotient), (x, y, quotient))
PL_OVERLOAD(sincos, void, (T x, T *sine, T *cosine), (x, sine, cosine))
PL_OVERLOAD(sincospi, void, (T x, T *sine, T *cosine), (x, sine, cosine))

template <class T, class Integer>
pylaunch::host::if_same<Integer, int, pylaunch::host::if_same<T, float>> pow(T x, Integer n) {
  return powf(x, n);
}
inline double min(float x, double y) { return fmin(x, y); }
inline double min(double x, float y) { return fmin(x, y); }
inline double max(float x, double y) { return fmax(x, y); }
inline double max(double x, float y) { return fmax(x, y); }

#define PL_FOR_FLOATS(name, Result, builtin)                                                                \
  template <class T>                                                                                        \
  typename pylaunch::host::only_if<pylaunch::host::is_same<T, float> || pylaunch::host::is_same<T, double>, \
                                   Result>::type                                                            \
  name(T x) {                                                                                               \
    return builtin(x);                                                                                      \
  }
PL_FOR_FLOATS(abs, T, fabs)
PL_FOR_FLOATS(isnan, bool, __builtin_isnan)
PL_FOR_FLOATS(isinf, bool, __builtin_isinf)
PL_FOR_FLOATS(isfinite, bool, __builtin_isfinite)
PL_FOR_FLOATS(signbit, bool, __builtin_signbit)

// The fast approximations are the accurate functions here.
#define PL_FAST(name) \
  extern "C" inline float __##name(float x) noexcept { return name(x); }
// clang-format off
PL_FAST(cosf) PL_FAST(sinf) PL_FAST(tanf) PL_FAST(tanhf) PL_FAST(expf) PL_FAST(exp10f)
PL_FAST(logf) PL_FAST(log2f) PL_FAST(log10f)
    // clang-format on
    extern "C" inline float __powf(float x, float y) noexcept {
  return powf(x, y);
}
extern "C" inline void __sincosf(float x, float *sine, float *cosine) noexcept { sincosf(x, sine, cosine); }
inline float __fdividef(float x, float y) { return x / y; }

#undef PL_OVERLOAD
#undef PL_UNARY
#undef PL_BINARY
#undef PL_TO_INTEGER
#undef PL_WITH_SECOND
#undef PL_WITH_ORDER
#undef PL_ADDED
#undef PL_FOR_BOTH_TYPES
#undef PL_FOR_FLOATS
#undef PL_FAST
