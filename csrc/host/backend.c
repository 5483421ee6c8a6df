#include "host/backend.h"

#include <stdio.h>
#include <string.h>
#include <sys/sysinfo.h>

#include "host/capture.h"
#include "host/copy.h"
#include "host/event.h"
#include "host/fork.h"
#include "host/kernel.h"
#include "host/launch.h"
#include "host/memory.h"
#include "host/module.h"
#include "host/tensor_map.h"

static const pl_backend host_backend = {
    .kind = "host",
    .device_synchronize = pl_host_device_synchronize,
    .device_take_fault = pl_host_take_fault,
    .stream_create = pl_host_stream_create,
    .stream_destroy = pl_host_stream_destroy,
    .stream_inspect = pl_host_stream_inspect,
    .stream_await = pl_host_stream_await,
    .stream_wait_event = pl_host_stream_wait_event,
    .event_create = pl_host_event_create,
    .event_destroy = pl_host_event_destroy,
    .event_record = pl_host_event_record,
    .event_await = pl_host_event_await,
    .event_elapsed = pl_host_event_elapsed,
    .arena_create = pl_host_arena_create,
    .arena_destroy = pl_host_arena_destroy,
    .arena_allocate = pl_host_arena_allocate,
    .arena_free = pl_host_arena_free,
    .arena_trim = pl_host_arena_trim,
    .arena_reserved = pl_host_arena_reserved,
    .pinned_allocate = pl_host_pinned_allocate,
    .pinned_free = pl_host_pinned_free,
    .copy = pl_host_copy,
    .copy_now = pl_host_copy_now,
    .move = pl_host_move,
    .module_load = pl_host_module_load,
    .module_unload = pl_host_module_unload,
    .module_find_variable = pl_host_module_find_variable,
    .kernel_load = pl_host_kernel_load,
    .kernel_param = pl_host_kernel_param,
    .kernel_prepare = pl_host_kernel_prepare,
    .kernel_occupancy = pl_host_kernel_occupancy,
    .kernel_suggest_block = pl_host_kernel_suggest_block,
    .launch = pl_host_launch_grid,
    .capture_begin = pl_host_capture_begin,
    .capture_end = pl_host_capture_end,
    .capture_query = pl_host_capture_query,
    .graph_launch = pl_host_graph_launch,
    .graph_destroy = pl_host_graph_destroy,
    .tensor_map_encode = pl_host_tensor_map_encode,
    .tensor_map_readdress = pl_host_tensor_map_encode,
};

// The limits are a Hopper GPU's, so that a launch that works here works there.
pl_device pl_host = {
    .backend = &host_backend,
    .is_host = true,
    .label = "host",
    .name = "CPU",
    .limits = {.grid = {INT32_MAX, 65535, 65535},
               .block = {1024, 1024, 64},
               .threads = 1024,
               .shared = 227 << 10},
};

static void read_model_name(void) {
  FILE *file = fopen("/proc/cpuinfo", "re");
  if (!file) return;
  char line[256];
  _Static_assert(sizeof pl_host.name == 128, "the format below states this size");
  while (fgets(line, sizeof line, file)) {
    if (sscanf(line, "model name : %127[^\n]", pl_host.name) == 1) break;
  }
  fclose(file);
}

static size_t memory_with_swap(void) {
  struct sysinfo info;
  return sysinfo(&info) == 0 ? (size_t)(info.totalram + info.totalswap) * info.mem_unit : SIZE_MAX / 2;
}

// After a failure, the next call goes on from the step that failed.
static pl_status set_up(void) {
  static bool watching_forks;
  read_model_name();
  pl_host.limits.multiprocessors = pl_processor_count();
  pl_host.limits.memory = memory_with_swap();
  if (!watching_forks) PL_TRY(pl_host_watch_forks());
  watching_forks = true;
  if (!pl_host.default_handle) PL_TRY(pl_host_stream_create(&pl_host, 0, &pl_host.default_handle));
  return pl_device_init(&pl_host);
}

pl_status pl_host_device(pl_device **device) {
  static pl_mutex lock;
  static _Atomic bool ready;
  *device = &pl_host;
  if (PL_LIKELY(pl_load(ready))) return PL_OK;
  pl_lock(&lock);
  pl_status status = pl_load(ready) ? PL_OK : set_up();
  pl_store(ready, status == PL_OK);
  pl_unlock(&lock);
  return status;
}
