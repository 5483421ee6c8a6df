// What a fork does to devices: a GPU is lost to the child, and the host device goes on.
#ifndef PL_CORE_FORK_H
#define PL_CORE_FORK_H

#include "core/status.h"

extern const pl_error pl_forked_error;

// Call once.
pl_status pl_fork_watch(void);

#endif
