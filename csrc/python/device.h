// Device: one object for each device, which lives as long as the process.
#ifndef PY_DEVICE_H
#define PY_DEVICE_H

#include "python/state.h"

// Both borrowed, or NULL with an exception set.
PyObject *py_device_object(pl_device *device);
PyObject *py_device_default_stream(pl_device *device);

// The device's default pool, which `*keep` keeps alive until the caller releases it.
pl_pool *py_device_pool(pl_device *device, PyObject **keep);

#endif
