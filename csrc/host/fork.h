// Keeps the host device and all of its streams working in a forked child.
//
// A fork first gives queued work a moment to finish, so that the child finds what was just filled or
// copied. It cannot wait for good, since that work may need the GIL or the forking thread. What is still
// unfinished is the parent's alone: the child counts it as done and never runs it.
#ifndef PL_HOST_FORK_H
#define PL_HOST_FORK_H

#include "core/status.h"

pl_status pl_host_watch_forks(void);

#endif
