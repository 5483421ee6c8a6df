// The host device: streams and kernels on the CPU.
#ifndef PL_HOST_BACKEND_H
#define PL_HOST_BACKEND_H

#include "core/device.h"

// The one host device, made at the first call. Its threads start with its first work.
pl_status pl_host_device(pl_device **device);

// Block functions may be callbacks or a JIT's code, which an exiting interpreter is about to free. This lets
// none start from now on, and gives those that are running a moment to return.
void pl_host_stop_block_functions(void);

// The device, for the back end's own threads.
extern pl_device pl_host;

#endif
