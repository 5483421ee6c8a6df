// Notes the names of the kernels that a device launches, for the pytest plugin's reports. It swaps the
// device's back-end table for a copy, so a device that is not traced pays nothing.
#ifndef PL_CORE_TRACE_H
#define PL_CORE_TRACE_H

#include "core/device.h"

enum { PL_TRACE_SLOTS = 64, PL_TRACE_NAME_WORDS = 16 };

// pytest_pylaunch/_trace.py reads this, from another process after a crash.
typedef struct {
  _Atomic uint64_t count;
  _Atomic uint64_t names[PL_TRACE_SLOTS][PL_TRACE_NAME_WORDS];  // a ring of texts that end in NUL
} pl_trace;

// Traces the device for good. All traced devices write to the latest `trace`, and none may ever be freed.
// The first call for a device must not race with its work.
pl_status pl_trace_start(pl_device *device, pl_trace *trace);

#endif
