// A host event is a place in a stream's queue. Only a timed one costs a task.
#ifndef PL_HOST_EVENT_H
#define PL_HOST_EVENT_H

#include "core/device.h"

pl_status pl_host_event_create(pl_device *device, bool timing, pl_native_event **event);
void pl_host_event_destroy(pl_device *device, pl_native_event *event);
pl_status pl_host_event_record(pl_device *device, pl_native_event *event, pl_native_stream *stream);
pl_status pl_host_event_await(pl_device *device, pl_native_event *event, uint64_t timeout_ns, bool *done);
pl_status pl_host_event_elapsed(pl_device *device, pl_native_event *start, pl_native_event *end, double *ms);
pl_status pl_host_stream_wait_event(pl_device *device, pl_native_stream *stream, pl_native_event *event);

#endif
