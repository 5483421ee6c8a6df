// A batch's graphs, whose nodes are updated before each launch.
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/entries.h"

enum { REMEMBERED_PARAM_BYTES = 128 };

// An update costs the GPU time too, so a node remembers its launch and is left alone if that comes again.
typedef struct {
  CUgraphNode handle;
  const pl_kernel *kernel;
  pl_config config;
  uint32_t param_bytes;
  bool overlaps;
  unsigned char params[REMEMBERED_PARAM_BYTES];
} cached_node;

struct pl_native_cached_graph {
  CUgraph graph;  // names the nodes for as long as they are updated
  CUgraphExec executable;
  cached_node nodes[];
};

// Adds the node to the graph if that has not been instantiated, and otherwise updates it.
#define PUT_NODE(Kind, ...)                                                                           \
  (cached->executable                                                                                 \
       ? PL_CU(device, GraphExec##Kind##NodeSetParams, cached->executable, node->handle, __VA_ARGS__) \
       : PL_CU(device, GraphAdd##Kind##Node, &node->handle, cached->graph, NULL, 0, __VA_ARGS__))

static inline pl_status put_kernel(pl_device *device, pl_native_cached_graph *cached, cached_node *node,
                                   CUfunction function, const pl_work *launch) {
  const pl_config *config = &launch->config;
  pl_cuda_extra extra;
  CUDA_KERNEL_NODE_PARAMS params = {
      function,         config->grid[0],  config->grid[1],
      config->grid[2],  config->block[0], config->block[1],
      config->block[2], config->shared,   .extra = pl_cuda_extra_for(launch, &extra)};
  if (launch->kernel && PL_UNLIKELY(launch->kernel->grid_counts_clusters)) {
    params.gridDimX = pl_cuda_grid(launch, 0);
    params.gridDimY = pl_cuda_grid(launch, 1);
    params.gridDimZ = pl_cuda_grid(launch, 2);
  }
  return PUT_NODE(Kernel, &params);
}

static PL_NOINLINE pl_status put_move(pl_device *device, pl_native_cached_graph *cached, cached_node *node,
                                      const pl_move *move) {
  CUcontext context = pl_load(pl_cuda_gpu_of(device)->context);
  size_t count = (size_t)move->dims[0].size;
  if (pl_move_kind_of(move) == PL_DENSE_FILL) {
    CUDA_MEMSET_NODE_PARAMS params = {move->target, 0, (unsigned)move->value, move->unit, count, 1};
    return PUT_NODE(Memset, &params, context);
  }
  if (pl_move_kind_of(move) == PL_DENSE_COPY) {
    CUDA_MEMCPY3D params = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                            .srcDevice = move->source,
                            .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                            .dstDevice = move->target,
                            .WidthInBytes = count * move->unit,
                            .Height = 1,
                            .Depth = 1};
    return PUT_NODE(Memcpy, &params, context);
  }
  pl_cuda_mover mover;
  PL_TRY(pl_cuda_mover_for(device, move, &mover));
  return put_kernel(device, cached, node, mover.function, &mover.launch);
}

static inline pl_status put(pl_device *device, pl_native_cached_graph *cached, cached_node *node,
                            const pl_work *work) {
  return PL_LIKELY(work->kernel)
             ? put_kernel(device, cached, node,
                          (node->overlaps ? pl_overlapping_copy(work->kernel) : work->kernel)->handle, work)
             : put_move(device, cached, node, work->params);
}

static pl_status add_node(pl_device *device, pl_native_cached_graph *cached, cached_node *node,
                          const pl_work *work, const pl_placement *placement) {
  node->overlaps = placement->overlaps;
  PL_TRY(put(device, cached, node, work));
  const uint32_t *cluster = work->config.cluster;
  if (work->kernel && cluster[0] && !work->kernel->grid_counts_clusters && device->capability[0] >= 9) {
    PL_TRY(PL_CU(device, GraphKernelNodeSetAttribute, node->handle, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                 &(CUlaunchAttributeValue){.clusterDim = {cluster[0], cluster[1], cluster[2]}}));
  }
  for (size_t lane = 0; lane < PL_MOST_LANES; lane++) {
    if (placement->after[lane] == PL_NO_NODE) continue;
    const cached_node *earlier = &cached->nodes[placement->after[lane]];
    CUgraphEdgeData edge = {0};
    if (earlier->overlaps && node->overlaps) {
      edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
      edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
    }
    PL_TRY(PL_CU(device, GraphAddDependencies, cached->graph, &earlier->handle, &node->handle, &edge, 1));
  }
  return PL_OK;
}

static void dismantle(pl_native_cached_graph *cached) {
  if (cached->executable) cu.GraphExecDestroy(cached->executable);
  if (cached->graph) cu.GraphDestroy(cached->graph);
}

static pl_status assemble(pl_device *device, pl_native_cached_graph *cached, const pl_work *group,
                          const pl_placement *placements, size_t count) {
  PL_TRY(PL_CU(device, GraphCreate, &cached->graph, 0));
  for (size_t i = 0; i < count; i++)
    PL_TRY(add_node(device, cached, &cached->nodes[i], &group[i], &placements[i]));
  return pl_cuda_instantiate(device, cached->graph, 0, &cached->executable);
}

static pl_status create(pl_device *device, const pl_work *group, const pl_placement *placements, size_t count,
                        pl_native_cached_graph **cached) {
  pl_cuda_scope scope;
  PL_TRY(pl_cuda_enter_relaxed(device, &scope));
  *cached = calloc(1, sizeof **cached + count * sizeof(cached_node));
  if (!*cached) return pl_cuda_leave(&scope, pl_fail_malloc());
  pl_status status = assemble(device, *cached, group, placements, count);
  if (status) {
    dismantle(*cached);
    free(*cached);
  }
  return pl_cuda_leave(&scope, status);
}

// False if the node has this launch already. A graph whose update fails is not used again.
static bool remember(cached_node *node, const pl_work *launch) {
  size_t size = launch->param_bytes;
  if (node->kernel == launch->kernel && node->param_bytes == size &&
      memcmp(node->params, launch->params, size) == 0 &&
      memcmp(&node->config, &launch->config, offsetof(pl_config, cooperative)) == 0) {
    return false;
  }
  node->kernel = size <= REMEMBERED_PARAM_BYTES ? launch->kernel : NULL;
  node->config = launch->config;
  node->param_bytes = launch->param_bytes;
  if (node->kernel) memcpy(node->params, launch->params, size);
  return true;
}

// An update does not reach launches of the graph that are already queued. A move is always updated, since the
// driver looks its memory up then, and the same address may be another allocation's by now.
static pl_status update_and_launch(pl_device *device, CUstream stream, pl_native_cached_graph *cached,
                                   const pl_work *group, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (!group[i].kernel || remember(&cached->nodes[i], &group[i]))
      PL_TRY(put(device, cached, &cached->nodes[i], &group[i]));
  }
  return PL_CU(device, GraphLaunch, cached->executable, stream);
}

static pl_status launch_graph(pl_device *device, pl_native_stream *stream, pl_native_cached_graph *cached,
                              const pl_work *group, size_t count) {
  pl_cuda_scope scope;
  PL_TRY(pl_cuda_enter_relaxed(device, &scope));
  return pl_cuda_leave(&scope, pl_cuda_is_green(&scope, stream)
                                   ? pl_fail(PL_UNSUPPORTED, "a cached graph would leave the green context")
                                   : update_and_launch(device, (CUstream)stream, cached, group, count));
}

static void dismantle_in_scope(pl_device *device, pl_native_cached_graph *cached) {
  PL_CUDA_QUIETLY(device, dismantle(cached));
}

static void destroy(pl_device *device, pl_native_cached_graph *cached) {
  dismantle_in_scope(device, cached);
  free(cached);
}

const pl_cached_graph_ops pl_cuda_cached_graphs = {
    .create = create,
    .launch = launch_graph,
    .destroy = destroy,
};
