#include "core/trace.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  pl_backend table;
  const pl_backend *original;
} traced_backend;

static _Atomic(pl_trace *) destination;

static const pl_backend *original(const pl_device *device) {
  return PL_CONTAINER(device->backend, traced_backend, table)->original;
}

// Relaxed atomics and no lock: tracing must not order threads, which would hide their races from a test.
static void note(const char *name) {
  uint64_t words[PL_TRACE_NAME_WORDS] = {0};
  size_t length = strnlen(name, sizeof words - 1);
  memcpy(words, name, length);
  pl_trace *trace = pl_load(destination);
  uint64_t slot = atomic_fetch_add_explicit(&trace->count, 1, memory_order_relaxed) % PL_TRACE_SLOTS;
  for (size_t i = 0; i <= length / sizeof *words; i++)
    atomic_store_explicit(&trace->names[slot][i], words[i], memory_order_relaxed);
}

static pl_status trace_launch(pl_device *device, pl_native_stream *stream, const pl_launch *launch) {
  note(launch->kernel->name);
  return original(device)->launch(device, stream, launch);
}

static pl_status trace_chain(pl_device *device, pl_native_stream *stream, pl_native_chain *chain,
                             const pl_launch *launches, size_t count) {
  for (size_t i = 0; i < count; i++) note(launches[i].kernel->name);
  return original(device)->chain_launch(device, stream, chain, launches, count);
}

static pl_status trace_graph(pl_device *device, pl_native_stream *stream, pl_native_graph *graph) {
  note("a graph's replay");
  return original(device)->graph_launch(device, stream, graph);
}

pl_status pl_trace_start(pl_device *device, pl_trace *trace) {
  pl_store(destination, trace);
  if (device->backend->launch == trace_launch) return PL_OK;
  traced_backend *traced = malloc(sizeof *traced);
  if (!traced) return pl_fail_malloc();
  *traced = (traced_backend){.table = *device->backend, .original = device->backend};
  traced->table.launch = trace_launch;
  traced->table.graph_launch = trace_graph;
  if (traced->table.chain_launch) traced->table.chain_launch = trace_chain;
  device->backend = &traced->table;
  return PL_OK;
}
