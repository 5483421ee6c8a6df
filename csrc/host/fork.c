#include "host/fork.h"

#include "core/fork.h"
#include "host/launch.h"
#include "host/parallel.h"
#include "host/stream.h"
#include "host/threads.h"

enum { SETTLE_NS = 250000000 };

static void before_fork(void) {
  pl_host_streams_settle(SETTLE_NS);
  pl_host_lock(&pl_host_state_lock);
}

static void in_parent(void) { pl_unlock(&pl_host_state_lock); }

static void in_child(void) {
  pl_host_threads_reset_after_fork();
  pl_host_parallel_reset_after_fork();
  pl_host_streams_reset_after_fork();
  pl_host_fault_reset_after_fork();
  pl_unlock(&pl_host_state_lock);
  pl_fork_host_is_ready();
}

pl_status pl_host_watch_forks(void) {
  return pthread_atfork(before_fork, in_parent, in_child) == 0 ? PL_OK : pl_fail_malloc();
}
