// A device's record, which lives as long as the process.
//
// A device is usable until it is lost: to a fatal error, to a fork or to the end of the process. From then on
// every call reports why, and teardown touches nothing.
#pragma once

#include "runtime/base/list.h"
#include "runtime/base/lock.h"
#include "runtime/hal/backend.h"

typedef enum {
  PL_CPU_MEMORY = 1,     // its memory is the process's own, and it reaches all of that
  PL_LEGACY_STREAM = 2,  // the default stream is ordered with blocking ones implicitly
  PL_RELEASES_WAIT = 4,  // unloading code and freeing page-locked memory wait for all of its work
  PL_DEVICE_EVENTS = 8,  // see device_record
  PL_TENSOR_MAPS = 16,
  PL_SIMULATED = 32,  // a kernel reaches only the memory that the device knows of
} pl_feature;

typedef struct {
  uint32_t grid[3], block[3], threads;
  uint32_t shared;  // static and dynamic together, with opting in
  uint32_t multiprocessors;
  size_t memory;
} pl_limits;

enum { PL_LATEST_KERNELS = 4 };

struct pl_device {
  // Filled by the back end before pl_device_register.
  const pl_backend *backend;
  unsigned features;  // pl_feature
  int index;
  int capability[2];
  char label[20];  // "cuda:0"
  char name[128];
  pl_limits limits;
  pl_native_stream *default_handle;

  _Atomic(const pl_error *) lost;
  pl_error first_fault;
  _Atomic bool fault_claimed;
  // A ring of the names of the latest kernels, for a fault's message. A repeated one is noted once.
  _Atomic(const char *) latest[PL_LATEST_KERNELS];
  _Atomic unsigned latest_at;

  pl_stream *default_stream;
  _Atomic(pl_pool *) pool, descriptor_pool;  // made at first need, and for good
  _Atomic(pl_stream *) side_stream;          // the same; never blocked and never captured
  _Atomic(pl_stream *) unknown_stream;       // the same; stands for all streams that may be gone
  _Atomic bool has_named_streams;
  _Atomic(char *) landing;         // page-locked slots for small downloads, made at first need and for good
  _Atomic uint32_t landing_taken;  // a bit for each
  _Atomic(void *) wrapper;         // the embedder's
  _Atomic(struct pl_trace *) trace;
  _Atomic(struct pl_bounds_log *) bounds_log;
  _Atomic bool may_print;                   // code that does has been loaded
  _Atomic(_Atomic uint32_t *) print_count;  // see ops/printing.h
  _Atomic uint64_t instantiating_ns;        // in all, which tells the driver's waits there from ours

  pl_mutex lock;  // guards the lists
  pl_list streams, pools, captures;
  pl_list retired;  // dropped resources that queued work still uses
  _Atomic size_t retired_count;
  // Streams that went with frees queued, which only a wait for the whole device sees end: all so far, and
  // those before the latest such wait.
  _Atomic uint64_t abandoned_frees, drained_frees;
  _Atomic int inspecting;        // dropped resources that threads have taken off their lists, to look at
  _Atomic int implicit_flushes;  // streams with `needs_implicit_flush`
  _Atomic int keeping;           // streams with `keeps_owners`
  _Atomic int lulls;             // see work/lull.h
  _Atomic int capture_gate;      // see timeline/capturing.h
  pl_device *next;
};

static inline bool pl_device_has(const pl_device *device, pl_feature feature) {
  return device->features & feature;
}
static inline bool pl_device_is_cpu(const pl_device *device) { return pl_device_has(device, PL_CPU_MEMORY); }

static inline pl_status pl_device_check(pl_device *device) {
  const pl_error *lost = pl_load(device->lost);
  return PL_UNLIKELY(lost) ? pl_fail_again(lost) : PL_OK;
}

// Makes the thread's last error the answer to all later calls, unless the device is lost already.
void pl_device_lose(pl_device *device);
// Takes a kernel's name out of `latest`. False if a fault's message may be reading it, so that it must stay.
bool pl_device_forget_name(pl_device *device, const char *name);

extern const pl_error pl_forked_error;
