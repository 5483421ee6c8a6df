// The host device's threads. They start on demand, are used again, and end when long out of work.
#ifndef PL_HOST_THREADS_H
#define PL_HOST_THREADS_H

#include "host/sync.h"

// Calls `function` on a thread that has nothing else to do. Returns 0 or an errno value.
int pl_host_thread_start(void (*function)(void *), void *argument);
void pl_host_threads_reset_after_fork(void);

#endif
