// Complex numbers as pairs of floats or doubles.
#pragma once

typedef float2 cuFloatComplex, cuComplex;
typedef double2 cuDoubleComplex;

#define PL_COMPLEX(Complex, T, f)                                                                           \
  inline Complex make_##Complex(T real, T imaginary) { return {real, imaginary}; }                          \
  inline T cuCreal##f(Complex a) { return a.x; }                                                            \
  inline T cuCimag##f(Complex a) { return a.y; }                                                            \
  inline T cuCabs##f(Complex a) { return hypot(a.x, a.y); }                                                 \
  inline Complex cuConj##f(Complex a) { return {a.x, -a.y}; }                                               \
  inline Complex cuCadd##f(Complex a, Complex b) { return {a.x + b.x, a.y + b.y}; }                         \
  inline Complex cuCsub##f(Complex a, Complex b) { return {a.x - b.x, a.y - b.y}; }                         \
  inline Complex cuCmul##f(Complex a, Complex b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; } \
  inline Complex cuCfma##f(Complex a, Complex b, Complex c) { return cuCadd##f(cuCmul##f(a, b), c); }       \
  inline Complex cuCdiv##f(Complex a, Complex b) {                                                          \
    T size = cuCabs##f(b);                                                                                  \
    Complex turned = cuCmul##f(a, {b.x / size, -b.y / size});                                               \
    return {turned.x / size, turned.y / size};                                                              \
  }
PL_COMPLEX(cuFloatComplex, float, f)
PL_COMPLEX(cuDoubleComplex, double, )
#undef PL_COMPLEX

inline cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
inline cuDoubleComplex cuComplexFloatToDouble(cuFloatComplex a) { return {a.x, a.y}; }
inline cuFloatComplex cuComplexDoubleToFloat(cuDoubleComplex a) { return {float(a.x), float(a.y)}; }
