// Integer intrinsics, and min, max and abs.
#pragma once

#include "basics.h"
#include "vectors.h"

extern "C" {
int abs(int) noexcept;
long labs(long) noexcept;
long long llabs(long long) noexcept;
}

template <class T>
pylaunch::host::if_same<T, long> abs(T x) {
  return labs(x);
}
template <class T>
pylaunch::host::if_same<T, long long> abs(T x) {
  return llabs(x);
}

#define PL_MIN_MAX(min, max, Result, A, B)                                              \
  inline Result min(A a, B b) { return (Result)a < (Result)b ? (Result)a : (Result)b; } \
  inline Result max(A a, B b) { return (Result)a > (Result)b ? (Result)a : (Result)b; }
#define PL_MIN_MAX_OF_ANY_SIGN(T)                          \
  PL_MIN_MAX(min, max, T, T, T)                            \
  PL_MIN_MAX(min, max, unsigned T, unsigned T, unsigned T) \
  PL_MIN_MAX(min, max, unsigned T, T, unsigned T)          \
  PL_MIN_MAX(min, max, unsigned T, unsigned T, T)
PL_MIN_MAX_OF_ANY_SIGN(int)
PL_MIN_MAX_OF_ANY_SIGN(long)
PL_MIN_MAX_OF_ANY_SIGN(long long)
PL_MIN_MAX(umin, umax, unsigned, unsigned, unsigned)
PL_MIN_MAX(llmin, llmax, long long, long long, long long)
PL_MIN_MAX(ullmin, ullmax, unsigned long long, unsigned long long, unsigned long long)
#undef PL_MIN_MAX
#undef PL_MIN_MAX_OF_ANY_SIGN

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }

inline unsigned __brev(unsigned x) {
  x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
  return __builtin_bswap32((x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f));
}
inline unsigned long long __brevll(unsigned long long x) {
  return (unsigned long long)__brev(x) << 32 | __brev(x >> 32);
}

// The position of the offset-th set bit from `base`, upwards or downwards.
inline unsigned __fns(unsigned mask, unsigned base, int offset) {
  if (offset == 0) return mask >> base % 32 & 1 ? base : ~0u;
  int step = offset > 0 ? 1 : -1;
  for (unsigned position = base; position < 32; position += step)
    if ((mask >> position & 1) && (offset -= step) == 0) return position;
  return ~0u;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned result = 0;
  for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) << umin(shift, 32) >> 32;
}
inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return ((unsigned long long)high << 32 | low) >> umin(shift, 32);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_lc(low, high, shift % 32);
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return __funnelshift_rc(low, high, shift % 32);
}

inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}
inline int __mul24(int a, int b) {
  return (long long)(int(unsigned(a) << 8) >> 8) * (int(unsigned(b) << 8) >> 8);
}
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }

inline int __hadd(int a, int b) { return ((long long)a + b) >> 1; }
inline int __rhadd(int a, int b) { return ((long long)a + b + 1) >> 1; }
inline unsigned __uhadd(unsigned a, unsigned b) { return ((unsigned long long)a + b) >> 1; }
inline unsigned __urhadd(unsigned a, unsigned b) { return ((unsigned long long)a + b + 1) >> 1; }
inline unsigned __sad(int a, int b, unsigned sum) { return sum + unsigned(max(a, b)) - unsigned(min(a, b)); }
inline unsigned __usad(unsigned a, unsigned b, unsigned sum) { return sum + max(a, b) - min(a, b); }

#define PL_DOT_PRODUCTS(T, Bytes, Shorts)                                                        \
  inline T __dp4a(Bytes a, Bytes b, T sum) {                                                     \
    return unsigned(sum) + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;                        \
  }                                                                                              \
  inline T __dp2a_lo(Shorts a, Bytes b, T sum) { return unsigned(sum) + a.x * b.x + a.y * b.y; } \
  inline T __dp2a_hi(Shorts a, Bytes b, T sum) { return unsigned(sum) + a.x * b.z + a.y * b.w; } \
  PL_DOT_PRODUCT_OF_WORDS(__dp4a, T, Bytes, Bytes)                                               \
  PL_DOT_PRODUCT_OF_WORDS(__dp2a_lo, T, Shorts, Bytes)                                           \
  PL_DOT_PRODUCT_OF_WORDS(__dp2a_hi, T, Shorts, Bytes)
#define PL_DOT_PRODUCT_OF_WORDS(name, T, A, B)                                      \
  inline T name(T a, T b, T sum) {                                                  \
    return name(pylaunch::host::bits_as<A>(a), pylaunch::host::bits_as<B>(b), sum); \
  }
PL_DOT_PRODUCTS(int, char4, short2)
PL_DOT_PRODUCTS(unsigned, uchar4, ushort2)
#undef PL_DOT_PRODUCTS
#undef PL_DOT_PRODUCT_OF_WORDS
