// Running a grid, and keeping the first fault until somebody waits.
#ifndef PL_HOST_LAUNCH_H
#define PL_HOST_LAUNCH_H

#include "core/device.h"

pl_status pl_host_launch_grid(pl_device *device, pl_native_stream *stream, const pl_launch *launch);
pl_status pl_host_take_fault(pl_device *device);
void pl_host_fault_reset_after_fork(void);

#endif
