#include "core/thread.h"

#include <sched.h>
#include <time.h>
#include <unistd.h>

pl_embedder pl_interpreter;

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
