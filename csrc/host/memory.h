// The host device's memory. An arena is an initial region, and the system's allocator beyond it.
#ifndef PL_HOST_MEMORY_H
#define PL_HOST_MEMORY_H

#include "core/device.h"

pl_status pl_host_arena_create(pl_device *device, size_t initial_size, pl_native_arena **arena);
void pl_host_arena_destroy(pl_device *device, pl_native_arena *arena);
pl_status pl_host_arena_allocate(pl_device *device, pl_native_arena *arena, pl_native_stream *stream,
                                 size_t size, uintptr_t *address);
void pl_host_arena_free(pl_device *device, pl_native_arena *arena, pl_native_stream *stream,
                        uintptr_t address, size_t size);
pl_status pl_host_arena_trim(pl_device *device, pl_native_arena *arena);
pl_status pl_host_arena_reserved(pl_device *device, pl_native_arena *arena, size_t *size);
pl_status pl_host_pinned_allocate(pl_device *device, size_t size, void **memory);
void pl_host_pinned_free(pl_device *device, void *memory);

#endif
