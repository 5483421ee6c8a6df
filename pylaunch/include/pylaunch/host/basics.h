// The few types and traits that the other headers need from a standard library.
#pragma once

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
#define NULL __null

namespace pylaunch::host {

template <bool Condition, class T>
struct only_if {};
template <class T>
struct only_if<true, T> {
  using type = T;
};

template <class A, class B>
constexpr bool is_same = __is_same(A, B);

// `Result`, where T is exactly `Wanted`. A template with it yields to the system's overload, if there is one.
template <class T, class Wanted, class Result = T>
using if_same = typename only_if<is_same<T, Wanted>, Result>::type;

// T, in a place from which it is not deduced.
template <class T>
using same = typename only_if<true, T>::type;

template <class To, class From>
constexpr To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

}  // namespace pylaunch::host
