// What argument packing asks of TMA descriptors.
#ifndef PY_DESCRIPTOR_H
#define PY_DESCRIPTOR_H

#include "python/call.h"

#include "core/tensor_map.h"

extern PyTypeObject *py_tensor_map_type, *py_tensor_map_spec_type;

// Both write a parameter of `size` bytes at `target`, which may be unaligned: the descriptor itself for
// 128, and the address of a copy in device memory for 8. The call then uses the array behind it.
int py_tensor_map_pack(py_call *call, PyObject *map, void *target, size_t size);
// `source` is the argument in the descriptor's place, or -1 where it is derived from the others.
int py_tensor_map_spec_pack(py_call *call, PyObject *spec, PyObject *const *args, Py_ssize_t count,
                            Py_ssize_t source, void *target, size_t size);
// The same for a map that the caller filled in, over an array that it read with py_call_read_array.
int py_tensor_map_pack_fields(py_call *call, const pl_tensor_map *map, void *target, size_t size);
// Writes at `target` the 8-byte address of a copy of `encoded` that the call's work can read.
int py_descriptor_upload(py_call *call, const void *encoded, void *target);

#endif
