// CUDA's vector types, with their sizes and alignments, and dim3.
#pragma once

#define PL_VECTOR4(name, T, alignment) \
  struct alignas(alignment) name {     \
    T x, y, z, w;                      \
  };                                   \
  constexpr name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }

#define PL_VECTORS(name, T)                                             \
  struct name##1 {                                                      \
    T x;                                                                \
  };                                                                    \
  struct alignas(2 * sizeof(T)) name##2 {                               \
    T x, y;                                                             \
  };                                                                    \
  struct name##3 {                                                      \
    T x, y, z;                                                          \
  };                                                                    \
  constexpr name##1 make_##name##1(T x) { return {x}; }                 \
  constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }         \
  constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  PL_VECTOR4(name##4, T, sizeof(T) < 4 ? 4 * sizeof(T) : 16)

#define PL_WIDE_VECTORS(name, T) \
  PL_VECTORS(name, T)            \
  PL_VECTOR4(name##4_16a, T, 16) \
  PL_VECTOR4(name##4_32a, T, 32)

PL_VECTORS(char, signed char)
PL_VECTORS(uchar, unsigned char)
PL_VECTORS(short, short)
PL_VECTORS(ushort, unsigned short)
PL_VECTORS(int, int)
PL_VECTORS(uint, unsigned)
PL_VECTORS(float, float)
PL_WIDE_VECTORS(long, long)
PL_WIDE_VECTORS(ulong, unsigned long)
PL_WIDE_VECTORS(longlong, long long)
PL_WIDE_VECTORS(ulonglong, unsigned long long)
PL_WIDE_VECTORS(double, double)

#undef PL_VECTOR4
#undef PL_VECTORS
#undef PL_WIDE_VECTORS

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  constexpr dim3(uint3 v) : x(v.x), y(v.y), z(v.z) {}
  constexpr operator uint3() const { return {x, y, z}; }
};
