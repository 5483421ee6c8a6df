// The SIMD intrinsics, on two 16-bit or four 8-bit integers in a word: __vadd2, __vcmpltu4 and their kin.
#pragma once

#include "integers.h"

namespace pylaunch::host {

enum class Packed {
  add,
  sub,
  add_saturated,
  sub_saturated,
  abs_difference,
  average,
  half_sum,
  min,
  max,
  eq,
  ne,
  lt,
  le,
  gt,
  ge,
};

// `low` and `high` are the limits of an element.
inline int combine_elements(Packed operation, int a, int b, int low, int high) {
  switch (operation) {
    case Packed::add:
      return a + b;
    case Packed::sub:
      return a - b;
    case Packed::add_saturated:
      return min(max(a + b, low), high);
    case Packed::sub_saturated:
      return min(max(a - b, low), high);
    case Packed::abs_difference:
      return abs(a - b);
    case Packed::average:
      return (a + b + (a + b >= 0)) >> 1;
    case Packed::half_sum:
      return (a + b) >> 1;
    case Packed::min:
      return min(a, b);
    case Packed::max:
      return max(a, b);
    case Packed::eq:
      return -(a == b);
    case Packed::ne:
      return -(a != b);
    case Packed::lt:
      return -(a < b);
    case Packed::le:
      return -(a <= b);
    case Packed::gt:
      return -(a > b);
    case Packed::ge:
      return -(a >= b);
  }
  __builtin_unreachable();
}

inline unsigned combine_packed(Packed operation, int count, bool is_signed, unsigned a, unsigned b) {
  const int bits = 32 / count, mask = (1 << bits) - 1, sign = is_signed << (bits - 1);
  unsigned result = 0;
  for (int shift = 0; shift < 32; shift += bits) {
    int x = ((a >> shift & mask) ^ sign) - sign, y = ((b >> shift & mask) ^ sign) - sign;
    result |= unsigned(combine_elements(operation, x, y, -sign, mask - sign) & mask) << shift;
  }
  return result;
}

inline unsigned sum_packed(int count, unsigned x) {
  return count == 2 ? (x & 0xffff) + (x >> 16) : __dp4a(x, 0x01010101u, 0u);
}

}  // namespace pylaunch::host

#define PL_PACKED(name, count, operation, is_signed)                                                  \
  inline unsigned name##count(unsigned a, unsigned b) {                                               \
    return pylaunch::host::combine_packed(pylaunch::host::Packed::operation, count, is_signed, a, b); \
  }
#define PL_PACKED_COMPARISON(name, count, operation, is_signed)                \
  PL_PACKED(__vcmp##name, count, operation, is_signed)                         \
  inline unsigned __vset##name##count(unsigned a, unsigned b) {                \
    return __vcmp##name##count(a, b) & (count == 2 ? 0x00010001 : 0x01010101); \
  }
#define PL_PACKED_OF_SIGN(sign, count, is_signed)                            \
  PL_PACKED(__vadd##sign##s, count, add_saturated, is_signed)                \
  PL_PACKED(__vsub##sign##s, count, sub_saturated, is_signed)                \
  PL_PACKED(__vabsdiff##sign, count, abs_difference, is_signed)              \
  PL_PACKED(__vavg##sign, count, average, is_signed)                         \
  PL_PACKED(__vmin##sign, count, min, is_signed)                             \
  PL_PACKED(__vmax##sign, count, max, is_signed)                             \
  PL_PACKED_COMPARISON(lt##sign, count, lt, is_signed)                       \
  PL_PACKED_COMPARISON(le##sign, count, le, is_signed)                       \
  PL_PACKED_COMPARISON(gt##sign, count, gt, is_signed)                       \
  PL_PACKED_COMPARISON(ge##sign, count, ge, is_signed)                       \
  inline unsigned __vsad##sign##count(unsigned a, unsigned b) {              \
    return pylaunch::host::sum_packed(count, __vabsdiff##sign##count(a, b)); \
  }
#define PL_PACKED_OF_COUNT(count)                                                \
  PL_PACKED_OF_SIGN(s, count, true)                                              \
  PL_PACKED_OF_SIGN(u, count, false)                                             \
  PL_PACKED(__vadd, count, add, false)                                           \
  PL_PACKED(__vsub, count, sub, false)                                           \
  PL_PACKED(__vhaddu, count, half_sum, false)                                    \
  PL_PACKED_COMPARISON(eq, count, eq, false)                                     \
  PL_PACKED_COMPARISON(ne, count, ne, false)                                     \
  inline unsigned __vneg##count(unsigned a) { return __vsub##count(0, a); }      \
  inline unsigned __vnegss##count(unsigned a) { return __vsubss##count(0, a); }  \
  inline unsigned __vabs##count(unsigned a) { return __vabsdiffs##count(a, 0); } \
  inline unsigned __vabsss##count(unsigned a) { return __vmaxs##count(a, __vnegss##count(a)); }
PL_PACKED_OF_COUNT(2)
PL_PACKED_OF_COUNT(4)
#undef PL_PACKED
#undef PL_PACKED_COMPARISON
#undef PL_PACKED_OF_SIGN
#undef PL_PACKED_OF_COUNT
