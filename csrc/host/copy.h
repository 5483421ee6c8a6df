// Copies and fills. Large ones use all processors, and small ones on an idle stream are done at once.
#ifndef PL_HOST_COPY_H
#define PL_HOST_COPY_H

#include "core/device.h"

pl_status pl_host_copy(pl_device *device, pl_native_stream *stream, pl_location target, pl_location source,
                       size_t size);
pl_status pl_host_copy_now(pl_device *device, pl_location target, pl_location source, size_t size);
pl_status pl_host_move(pl_device *device, pl_native_stream *stream, const pl_move *move);

#endif
