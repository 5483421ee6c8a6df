// The encodings of floating-point types narrower than float.
#pragma once

#include "floats.h"

namespace pylaunch::host {

// `Largest` is the encoding of the largest finite number, and all those above it are infinite or NaN.
template <int ExponentBits, int FractionBits, unsigned Largest, bool HasInfinity = true>
struct Format {
  static constexpr unsigned sign = 1u << (ExponentBits + FractionBits), nan = sign - 1;
  static constexpr unsigned largest = Largest, overflow = Largest + 1;
  static constexpr int lowest_exponent = 2 - (1 << (ExponentBits - 1));

  static unsigned encode(double x, Rounding rounding, bool saturate = false) {
    if (x != x) return nan;
    unsigned sign_bit = __builtin_signbit(x) ? sign : 0;
    if (__builtin_isinf(x)) return sign_bit | (saturate ? largest : overflow);
    int exponent = int(bits_as<unsigned long long>(x) >> 52 & 0x7ff) - 1023;
    if (exponent < lowest_exponent) exponent = lowest_exponent;
    // The leading bit of a normal number, and a carry out of the fraction, both add to the exponent.
    double units = round_to_integer(x * power_of_two(FractionBits - exponent), rounding);
    unsigned size = (unsigned(exponent - lowest_exponent) << FractionBits) + unsigned(__builtin_fabs(units));
    if (size <= largest) return sign_bit | size;
    bool inwards = saturate || rounding == rz || rounding == (sign_bit ? ru : rd);
    return sign_bit | (inwards ? largest : overflow);
  }

  static float decode(unsigned bits) {
    unsigned size = bits & nan;
    float value = bits_as<float>(size << (23 - FractionBits)) * float(power_of_two(126 + lowest_exponent));
    unsigned special = HasInfinity && size == overflow ? 0x7f800000 : 0x7fffffff;
    return bits_as<float>((bits & sign ? 0x80000000 : 0) |
                          (size > largest ? special : bits_as<unsigned>(value)));
  }

 private:
  static double power_of_two(int exponent) {
    return bits_as<double>((unsigned long long)(exponent + 1023) << 52);
  }
};

// The 16-bit formats round floats to nearest without a branch, which lets loops vectorise.
struct Float16 : Format<5, 10, 0x7bff> {
  static unsigned nearest(float x) {
    unsigned bits = bits_as<unsigned>(x), size = bits & 0x7fffffff;
    unsigned normal = (size - ((127 - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    // Next to one half, floats are spaced like the subnormal halves.
    unsigned subnormal = bits_as<unsigned>(bits_as<float>(size) + 0.5f) - bits_as<unsigned>(0.5f);
    unsigned encoded = size < (127 - 14) << 23 ? subnormal : normal < overflow ? normal : overflow;
    return size > 0x7f800000 ? nan : (bits >> 16 & sign) | encoded;
  }
};

struct Bfloat16 : Format<8, 7, 0x7f7f> {
  static unsigned nearest(float x) {
    unsigned bits = bits_as<unsigned>(x);
    return x != x ? nan : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  static float decode(unsigned bits) { return bits_as<float>(bits << 16); }
};

using Float8E4M3 = Format<4, 3, 0x7e, false>;
using Float8E5M2 = Format<5, 2, 0x7b>;

// a + b with its last bit set if it is inexact. Rounding that to a narrow format rounds only once.
inline double sum_rounded_to_odd(double a, double b) {
  double sum = a + b, part = sum - a, error = (a - (sum - part)) + (b - part);
  long long bits = bits_as<long long>(sum);
  if (error == 0 || error != error || (bits & 1)) return sum;
  return bits_as<double>(bits + ((error > 0) == (sum > 0) ? 1 : -1));
}

template <class Number>
double widen(Number x) {
  if constexpr (sizeof(Number) == 8 && !is_same<Number, double>)
    return sum_rounded_to_odd(double(x >> 32) * 0x1p32, unsigned(x));
  else
    return x;
}

}  // namespace pylaunch::host
