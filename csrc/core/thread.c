#include "core/thread.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

pl_embedder pl_interpreter;

pl_thread *pl_this_thread(void) {
  static _Thread_local pl_thread thread;
  return &thread;
}

enum { NAP_NS = 1000000 };

static bool lock_or_nap(pl_mutex *mutex) {
  static const struct timespec look_again = {.tv_nsec = NAP_NS};
  if (atomic_exchange(&mutex->state, PL_MUTEX_CONTENDED) == PL_MUTEX_FREE) return true;
  syscall(SYS_futex, &mutex->state, FUTEX_WAIT_PRIVATE, PL_MUTEX_CONTENDED, &look_again, NULL, 0);
  return false;
}

void pl_lock_slowly(pl_mutex *mutex) {
  while (!lock_or_nap(mutex)) {
  }
}

pl_status pl_lock_in_slices(pl_mutex *mutex) {
  for (;;) {
    pl_may_block();
    for (int naps = 0; naps < PL_WAIT_SLICE_NS / NAP_NS; naps++) {
      if (lock_or_nap(mutex)) return PL_OK;
    }
    PL_TRY(pl_check_signals());
  }
}

void pl_mutex_wake(pl_mutex *mutex) {
  syscall(SYS_futex, &mutex->state, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

uint64_t pl_now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

unsigned pl_processor_count(void) {
  cpu_set_t allowed;
  long count =
      sched_getaffinity(0, sizeof allowed, &allowed) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&allowed);
  return count > 0 ? (unsigned)count : 1;
}
