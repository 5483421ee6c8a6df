// What a fork does to devices: a GPU is lost to the child, and the host device goes on.
#ifndef PL_CORE_FORK_H
#define PL_CORE_FORK_H

#include "core/status.h"

extern const pl_error pl_forked_error;

// Call once.
pl_status pl_fork_watch(void);
// In the child, once the host's back end works again.
void pl_fork_host_is_ready(void);

#endif
