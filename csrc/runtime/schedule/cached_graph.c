// Every node of a graph is replaced each time, and its forms and edges are compared with the schedule's. So a
// key decides only the cost and never the result.
#include "runtime/schedule/cached_graph.h"

#include <stdlib.h>

enum {
  // Even one launch is cheaper in a graph of its own kernel, but changing kernels pays only from here on.
  SHORTEST_MIXED = 4,
  // Building costs as much as a few direct launches for each one in the graph. Charging this many keeps
  // sequences that repeat only by chance from spending more on building than they save.
  CREDIT_PER_LAUNCH_BUILT = 32,
  CREDIT_PER_GRAPH_BUILT = 8 * CREDIT_PER_LAUNCH_BUILT,
  MOST_CREDIT = 4096 * CREDIT_PER_LAUNCH_BUILT,
};

// A group as it is to run.
typedef struct {
  const pl_work *nodes;
  const pl_schedule *schedule;
  uint64_t structure;  // a hash of its edges and forms
  uint64_t forms[PL_LONGEST_GROUP];
} request;

void pl_graph_cache_init(pl_graph_cache *cache) { cache->credit = MOST_CREDIT; }

static void drop(pl_cached_graph *entry, pl_device *device) {
  if (entry->graph) device->backend->cached_graphs->destroy(device, entry->graph);
  free(entry->before);
  *entry = (pl_cached_graph){0};
}

void pl_graph_cache_clear(pl_graph_cache *cache, pl_device *device) {
  for (size_t i = 0; i < PL_GRAPHS_CACHED; i++) drop(&cache->cached[i], device);
}

uint64_t pl_node_shape(const pl_work *node) {
  const pl_config *config = &node->config;
  if (!node->kernel)
    return pl_hash_mix(1, (uint64_t)((const pl_move *)node->params)->dims[0].size) | 1ull << 63;
  uint64_t hash = pl_hash_mix((uintptr_t)node->kernel, (uint64_t)config->shared << 32 | config->grid[0]);
  hash = pl_hash_mix(hash, (uint64_t)config->grid[1] << 48 | (uint64_t)config->grid[2] << 32 |
                               config->block[0] << 20 | config->block[1] << 8 | config->block[2]);
  return hash | 1ull << 63;
}

static inline uint64_t form_of(const pl_work *node, const pl_placement *placement) {
  if (!node->kernel) return (uint64_t)1 << 63 | pl_move_kind_of(node->params);
  const uint32_t *cluster = pl_launch_cluster(node);
  return (uint64_t)cluster[0] << 34 | (uint64_t)cluster[1] << 18 | cluster[2] << 2 |
         (node->config.cluster[0] && !node->kernel->grid_counts_clusters) << 1 | placement->overlaps;
}

static void describe(request *request, const pl_work *nodes, const pl_schedule *schedule) {
  request->nodes = nodes;
  request->schedule = schedule;
  uint64_t hash = 0;
  for (size_t i = 0; i < schedule->count; i++)
    hash = 31 * hash + (request->forms[i] = form_of(&nodes[i], &schedule->placements[i]));
  request->structure = pl_hash_mix(pl_hash_mix(schedule->count, schedule->edges_hash), hash);
}

static bool serves(const pl_cached_graph *entry, const request *request) {
  size_t count = request->schedule->count;
  return entry->forms && entry->length == count &&
         memcmp(entry->forms, request->forms, count * sizeof(uint64_t)) == 0 &&
         pl_edges_cover(entry->before, request->schedule->before, count);
}

static bool build(pl_cached_graph *entry, pl_device *device, uint64_t key, const request *request) {
  size_t count = request->schedule->count;
  pl_nodes *before = malloc(count * (sizeof(pl_nodes) + sizeof(uint64_t)));
  pl_native_cached_graph *graph;
  if (!before || device->backend->cached_graphs->create(device, request->nodes, request->schedule->placements,
                                                        count, &graph)) {
    free(before);
    return false;
  }
  drop(entry, device);
  *entry = (pl_cached_graph){key, 0, count, graph, before, (uint64_t *)(before + count)};
  memcpy(before, request->schedule->before, count * sizeof(pl_nodes));
  memcpy(entry->forms, request->forms, count * sizeof(uint64_t));
  return true;
}

// The graph for `key`, which is built when it is asked for the second time; or NULL.
static pl_cached_graph *find(pl_graph_cache *cache, pl_device *device, uint64_t key, const request *request) {
  pl_cached_graph *oldest = cache->cached;
  for (pl_cached_graph *entry = cache->cached; entry < cache->cached + PL_GRAPHS_CACHED; entry++) {
    if (entry->key == key && serves(entry, request)) return entry;
    if (entry->last_use < oldest->last_use) oldest = entry;
  }
  // Two places a key, so that two keys which collide do not keep each other out for ever.
  uint64_t *first = &cache->seen[key % PL_KEYS_SEEN], *second = &cache->seen[(key >> 20) % PL_KEYS_SEEN];
  if (*first != key && *second != key) {
    *first = *second = key;
    return NULL;
  }
  size_t price = CREDIT_PER_GRAPH_BUILT + request->schedule->count * CREDIT_PER_LAUNCH_BUILT;
  if (cache->credit < price) return NULL;
  cache->credit -= price;
  return build(oldest, device, key, request) ? oldest : NULL;
}

// False if the work is still to be queued. Direct launches then tell which of them is at fault.
static bool try_graph(pl_graph_cache *cache, pl_stream *stream, uint64_t key, const request *request) {
  pl_device *device = stream->device;
  size_t count = request->schedule->count;
  pl_cached_graph *entry = find(cache, device, pl_hash_mix(key, request->structure), request);
  if (!entry) return false;
  entry->last_use = ++cache->clock;
  for (size_t i = 0; pl_load(device->trace) && i < count; i++) {
    if (request->nodes[i].kernel) pl_trace_note(device, request->nodes[i].kernel->name);
  }
  if (!device->backend->cached_graphs->launch(device, stream->handle, entry->graph, request->nodes, count))
    return true;
  drop(entry, device);
  return false;
}

// From the cheapest to update: a graph of the same shapes, or of the same kernels.
static bool try_whole(pl_graph_cache *cache, pl_stream *stream, const pl_work *group, const uint64_t *shapes,
                      const pl_schedule *schedule) {
  request request;
  describe(&request, group, schedule);
  uint64_t by_shapes = 1, by_kernels = 2;
  for (size_t i = 0; i < schedule->count; i++) {
    by_shapes = pl_hash_mix(by_shapes, shapes[i]);
    by_kernels = pl_hash_mix(by_kernels, (uintptr_t)group[i].kernel);
  }
  return try_graph(cache, stream, by_shapes, &request) || try_graph(cache, stream, by_kernels, &request);
}

static bool try_mixed(pl_graph_cache *cache, pl_stream *stream, const pl_work *nodes, size_t count,
                      pl_schedule *schedule) {
  request request;
  pl_schedule_line(schedule, NULL, count);
  describe(&request, nodes, schedule);
  return try_graph(cache, stream, 3, &request);
}

pl_status pl_graph_cache_launch(pl_graph_cache *cache, pl_stream *stream, const pl_work *group,
                                const uint64_t *shapes, const pl_footprint *footprints,
                                const pl_schedule *schedule, bool *has_branches) {
  size_t count = schedule->count;
  cache->credit = cache->credit + count < MOST_CREDIT ? cache->credit + count : MOST_CREDIT;
  *has_branches = schedule->lane_count > 1;
  if (try_whole(cache, stream, group, shapes, schedule)) return PL_OK;
  pl_schedule line;
  if (*has_branches) {  // its dependencies may differ each time
    *has_branches = false;
    pl_schedule_line(&line, footprints, count);
    if (try_whole(cache, stream, group, shapes, &line)) return PL_OK;
  }
  pl_error first_error;
  first_error.status = PL_OK;
  for (size_t piece = PL_LONGEST_GROUP; count; group += piece, count -= piece) {
    while (piece > count) piece /= 2;
    if (piece >= SHORTEST_MIXED && try_mixed(cache, stream, group, piece, &line)) continue;
    for (size_t i = 0; i < piece; i++) pl_node_queue(stream->device, stream->handle, &group[i], &first_error);
  }
  return first_error.status ? pl_fail_again(&first_error) : PL_OK;
}
