// A stream's bounded cache of graphs, and the choice of one for a group of work.
#pragma once

#include "runtime/schedule/lanes.h"

enum { PL_GRAPHS_CACHED = 64, PL_KEYS_SEEN = 512 };

typedef struct {
  uint64_t key, last_use;
  size_t length;
  pl_native_cached_graph *graph;
  pl_nodes *before;  // as in its schedule
  uint64_t *forms;   // of each node, what no update can change; in the same block
} pl_cached_graph;

typedef struct {
  pl_cached_graph cached[PL_GRAPHS_CACHED];
  uint64_t seen[PL_KEYS_SEEN];  // keys that were asked for once
  uint64_t clock;
  size_t credit;  // for building, earned by launching
} pl_graph_cache;

void pl_graph_cache_init(pl_graph_cache *cache);
void pl_graph_cache_clear(pl_graph_cache *cache, pl_device *device);

// A hash of all but the parameters, never 0. Changing any of it makes a graph slower to update.
uint64_t pl_node_shape(const pl_work *node);

// Needs the stream's lock, and names the kernel that fails. A failure stops no later work. It may fall back
// on a line, so `*has_branches` tells how the group runs.
pl_status pl_graph_cache_launch(pl_graph_cache *cache, pl_stream *stream, const pl_work *group,
                                const uint64_t *shapes, const pl_footprint *footprints,
                                const pl_schedule *schedule, bool *has_branches);
