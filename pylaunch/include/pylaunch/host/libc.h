// The part of the C library that kernels have, with clocks and traps, and what the compiler calls by itself.
#pragma once

#include "barrier.h"

typedef long clock_t;

extern "C" {
void *malloc(size_t size) noexcept;
void free(void *memory) noexcept;
void *memcpy(void *to, const void *from, size_t size) noexcept;
void *memset(void *to, int byte, size_t size) noexcept;
}

namespace pylaunch::host {

// The C library's functions under other names, which leaves theirs to the kernel.
int print(const char *format, __builtin_va_list arguments) asm("vprintf");
int flush_file(void *file) asm("fflush");
extern void *standard_output asm("stdout");
int read_clock(int clock, long (*seconds_and_nanoseconds)[2]) asm("clock_gettime");
int yield_processor() asm("sched_yield");

inline long long nanoseconds() {
  constexpr int monotonic = 1;
  long time[2];
  read_clock(monotonic, &time);
  return time[0] * 1000000000 + time[1];
}

// A CPU would end the process, so the library is built to call this first.
[[gnu::used]] void divided_by_zero() asm("__ubsan_handle_divrem_overflow_abort");
inline void divided_by_zero() { fail("integer division by zero"); }

// A __shared__ variable is never destroyed. Registering that would keep the library from being unloaded.
[[gnu::used]] int ignore_destructor() asm("__cxa_thread_atexit");
inline int ignore_destructor() { return 0; }

}  // namespace pylaunch::host

// These two stand in for the C library's, so that they also serve a kernel that includes its headers.
extern "C" inline int printf(const char *format, ...) {
  __builtin_va_list arguments;
  __builtin_va_start(arguments, format);
  int length = pylaunch::host::print(format, arguments);
  __builtin_va_end(arguments);
  pylaunch::host::flush_file(pylaunch::host::standard_output);
  return length;
}

extern "C" __attribute__((noreturn)) inline void __assert_fail(const char *condition, const char *file,
                                                               unsigned line, const char *) noexcept {
  pylaunch::host::stop(PL_HOST_ASSERT, "%s:%u: assertion `%s` failed", file, line, condition);
}

#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...) ((__VA_ARGS__) ? (void)0 : __assert_fail(#__VA_ARGS__, __FILE__, __LINE__, __func__))
#endif

[[noreturn]] inline void __trap() { pylaunch::host::fail("__trap() was called"); }
[[noreturn]] inline void __brkpt() { pylaunch::host::fail("__brkpt() was called"); }

// The clock ticks once a nanosecond.
inline long long clock64() {
  pylaunch::host::poll();
  return pylaunch::host::nanoseconds();
}
extern "C" inline clock_t clock() noexcept { return clock64(); }

// The block's other threads run meanwhile. A GPU too sleeps for a millisecond at most.
[[gnu::noinline]] inline void __nanosleep(unsigned duration) {
  long long end = pylaunch::host::nanoseconds() + (duration < 1000000 ? duration : 1000000);
  pylaunch::host::relax();
  while (pylaunch::host::nanoseconds() < end) {
    if (pylaunch::host::rank_in_block() == 0) pylaunch::host::yield_processor();
    pylaunch::host::relax();
  }
}
