// The mathematical functions that CUDA has and the C library lacks, or defines otherwise.
#pragma once

#include "basics.h"

namespace pylaunch::host {

constexpr double pi = 3.14159265358979323846, root_of_pi = 1.77245385090551602730;

// NaN loses to a number, and -0 is below +0.
template <class Bits, class T>
T smaller(T x, T y) {
  T tie = bits_as<T>(bits_as<Bits>(x) | bits_as<Bits>(y));
  return x == y ? tie : ((x < y) | (y != y)) ? x : y;
}
template <class Bits, class T>
T larger(T x, T y) {
  T tie = bits_as<T>(bits_as<Bits>(x) & bits_as<Bits>(y));
  return x == y ? tie : ((x > y) | (y != y)) ? x : y;
}

template <class T>
double length(int count, const T *values) {
  double total = 0;
  for (int i = 0; i < count; i++) total = __builtin_hypot(total, values[i]);
  return total;
}

inline double sine_of_half_turns(double x) {
  double turns = __builtin_remainder(x, 2), size = __builtin_fabs(turns);
  if (size == 0 || size == 1) return __builtin_copysign(0, x);
  return __builtin_copysign(__builtin_sin(pi * (size > 0.5 ? 1 - size : size)), turns);
}

inline double cosine_of_half_turns(double x) {
  double size = __builtin_fabs(__builtin_remainder(x, 2));
  return size < 0.25 ? __builtin_cos(pi * size) : __builtin_sin(pi * (0.5 - size));
}

// exp(x * x) * erfc(x), by the asymptotic series where erfc would underflow.
inline double scaled_erfc(double x) {
  if (x < -27) return __builtin_inf();
  if (x < 25) {
    double square = x * x;
    return __builtin_exp(square) * (1 + __builtin_fma(x, x, -square)) * __builtin_erfc(x);
  }
  double sum = 1, term = 1;
  for (int k = 1; k < 10; k++) sum += term *= (0.5 - k) / (x * x);
  return sum / root_of_pi / x;
}

// Newton's method, for |y| <= 0.5.
inline double inverse_erf_near_zero(double y) {
  double x = y * root_of_pi / 2;
  for (int step = 0; step < 6 && y != 0; step++)
    x -= (__builtin_erf(x) - y) * __builtin_exp(x * x) * root_of_pi / 2;
  return x;
}

// In the tail, Newton's method on the logarithm, which is nearly a parabola.
inline double inverse_erfc(double y) {
  if (y > 1.5) return -inverse_erfc(2 - y);
  if (y >= 0.5) return inverse_erf_near_zero(1 - y);
  if (y == 0) return __builtin_inf();
  double target = __builtin_log(y), x = __builtin_sqrt(-target);
  for (int step = 0; step < 7; step++) {
    double scaled = scaled_erfc(x);
    x += (__builtin_log(scaled) - x * x - target) * scaled * root_of_pi / 2;
  }
  return x;
}

inline double inverse_erf(double y) {
  double size = __builtin_fabs(y);
  return size <= 0.5 ? inverse_erf_near_zero(y) : __builtin_copysign(inverse_erfc(1 - size), y);
}

// By the power series, whose terms all have one sign. `order` is 0 or 1.
inline double modified_bessel(int order, double x) {
  double term = order ? x / 2 : 1, sum = term;
  for (double k = 1; __builtin_fabs(term) > 1e-17 * __builtin_fabs(sum); k++)
    sum += term *= x * x / (4 * k * (k + order));
  return sum;
}

}  // namespace pylaunch::host
