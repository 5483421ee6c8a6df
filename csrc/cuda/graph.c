// Chains, which are linear graphs whose nodes are updated before each launch, and captures.
#include <stdlib.h>
#include <string.h>

#include "cuda/entries.h"

enum { REMEMBERED_PARAM_BYTES = 128 };

// An update costs the GPU time too, so a node remembers its launch and is left alone if that comes again.
typedef struct {
  CUgraphNode handle;
  const pl_kernel *kernel;
  pl_config config;
  uint32_t param_bytes;
  unsigned char params[REMEMBERED_PARAM_BYTES];
} chain_node;

struct pl_native_chain {
  CUgraph graph;  // names the nodes for as long as they are updated
  CUgraphExec executable;
  chain_node nodes[];
};

static CUDA_KERNEL_NODE_PARAMS node_for(const pl_launch *launch, pl_cuda_extra *extra) {
  const pl_config *config = &launch->config;
  return (CUDA_KERNEL_NODE_PARAMS){
      launch->kernel->handle, config->grid[0],  config->grid[1],
      config->grid[2],        config->block[0], config->block[1],
      config->block[2],       config->shared,   .extra = pl_cuda_extra_for(launch, extra)};
}

static void dismantle(pl_native_chain *chain) {
  if (chain->executable) cu.GraphExecDestroy(chain->executable);
  if (chain->graph) cu.GraphDestroy(chain->graph);
}

static pl_status assemble(pl_device *device, pl_native_chain *chain, const pl_launch *launches,
                          size_t count) {
  PL_TRY(PL_CU(device, GraphCreate, &chain->graph, 0));
  for (size_t i = 0; i < count; i++) {
    pl_cuda_extra extra;
    CUDA_KERNEL_NODE_PARAMS node = node_for(&launches[i], &extra);
    PL_TRY(PL_CU(device, GraphAddKernelNode, &chain->nodes[i].handle, chain->graph,
                 i ? &chain->nodes[i - 1].handle : NULL, i > 0, &node));
  }
  return PL_CU(device, GraphInstantiateWithFlags, &chain->executable, chain->graph, 0);
}

static pl_status create_chain(pl_device *device, const pl_launch *launches, size_t count,
                              pl_native_chain **chain) {
  pl_cuda_scope scope;
  PL_TRY(pl_cuda_enter_relaxed(device, &scope));
  *chain = calloc(1, sizeof **chain + count * sizeof(chain_node));
  if (!*chain) return pl_cuda_leave(&scope, pl_fail_malloc());
  pl_status status = assemble(device, *chain, launches, count);
  if (status) {
    dismantle(*chain);
    free(*chain);
  }
  return pl_cuda_leave(&scope, status);
}

// False if the node has this launch already. A chain whose update fails is not used again.
static bool remember(chain_node *node, const pl_launch *launch) {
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

// An update does not reach launches of the graph that are already queued.
static pl_status update_and_launch(pl_device *device, CUstream stream, pl_native_chain *chain,
                                   const pl_launch *launches, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (!remember(&chain->nodes[i], &launches[i])) continue;
    pl_cuda_extra extra;
    CUDA_KERNEL_NODE_PARAMS node = node_for(&launches[i], &extra);
    PL_TRY(PL_CU(device, GraphExecKernelNodeSetParams, chain->executable, chain->nodes[i].handle, &node));
  }
  return PL_CU(device, GraphLaunch, chain->executable, stream);
}

static pl_status launch_chain(pl_device *device, pl_native_stream *stream, pl_native_chain *chain,
                              const pl_launch *launches, size_t count) {
  PL_CUDA_RETURN_IN_SCOPE(device, update_and_launch(device, (CUstream)stream, chain, launches, count));
}

static void dismantle_in_scope(pl_device *device, pl_native_chain *chain) {
  PL_CUDA_QUIETLY(device, dismantle(chain));
}

static void destroy_chain(pl_device *device, pl_native_chain *chain) {
  dismantle_in_scope(device, chain);
  free(chain);
}

// Relaxed, so that what other code does meanwhile, a garbage collection above all, cannot break it.
static pl_status begin_capture(pl_device *device, pl_native_stream *stream) {
  PL_CUDA_RETURN_IN_SCOPE(
      device, PL_CU(device, StreamBeginCapture, (CUstream)stream, CU_STREAM_CAPTURE_MODE_RELAXED));
}

static pl_status instantiate_capture(pl_device *device, CUstream stream, CUgraphExec *executable) {
  CUgraph graph;
  PL_TRY(PL_CU(device, StreamEndCapture, stream, &graph));
  pl_status status = PL_CU(device, GraphInstantiateWithFlags, executable, graph,
                           CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
  cu.GraphDestroy(graph);
  return status;
}

static void discard_capture(CUstream stream) {
  CUgraph graph;
  if (cu.StreamEndCapture(stream, &graph) == CUDA_SUCCESS) cu.GraphDestroy(graph);
}

static pl_status end_capture(pl_device *device, pl_native_stream *stream, pl_native_graph **graph) {
  pl_cuda_scope scope;
  pl_status status = pl_cuda_enter_relaxed(device, &scope);
  if (!status)
    return pl_cuda_leave(&scope, instantiate_capture(device, (CUstream)stream, (CUgraphExec *)graph));
  PL_CUDA_QUIETLY(device, discard_capture((CUstream)stream));
  return status;
}

static pl_status describe_capture(pl_device *device, CUstream stream, uint64_t *id, CUgraph *graph) {
  CUstreamCaptureStatus state;
  cuuint64_t number = 0;
  PL_TRY(PL_CU(device, StreamGetCaptureInfo, stream, &state, &number, graph, NULL, NULL, NULL));
  *id = state == CU_STREAM_CAPTURE_STATUS_ACTIVE ? number + 1
        : state == CU_STREAM_CAPTURE_STATUS_NONE ? 0
                                                 : PL_CAPTURE_UNUSABLE;
  return PL_OK;
}

static pl_status query_capture(pl_device *device, pl_native_stream *stream, uint64_t *id) {
  pl_cuda_scope scope;
  PL_TRY(pl_cuda_enter(device, &scope));
  CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
  CUresult result = cu.StreamIsCapturing((CUstream)stream, &state);
  *id = result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ? PL_CAPTURE_UNUSABLE : 0;
  if (PL_UNLIKELY(*id)) return pl_cuda_leave(&scope, PL_OK);
  pl_status status = pl_cuda_status(device, result, "cuStreamIsCapturing");
  if (PL_UNLIKELY(!status && state)) status = describe_capture(device, (CUstream)stream, id, NULL);
  return pl_cuda_leave(&scope, status);
}

// Once `*attached`, the driver has to call `gone`.
static pl_status attach(pl_device *device, CUstream stream, void (*gone)(void *), void *context,
                        bool *attached) {
  uint64_t id;
  CUgraph graph = NULL;
  CUuserObject object;
  PL_TRY(describe_capture(device, stream, &id, &graph));
  PL_TRY(PL_CU(device, UserObjectCreate, &object, context, gone, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  *attached = true;
  pl_status status = PL_CU(device, GraphRetainUserObject, graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE);
  if (status) cu.UserObjectRelease(object, 1);
  return status;
}

static pl_status watch_capture(pl_device *device, pl_native_stream *stream, void (*gone)(void *),
                               void *context) {
  bool attached = false;
  pl_cuda_scope scope;
  pl_status status = pl_cuda_enter_relaxed(device, &scope);
  if (!status) status = pl_cuda_leave(&scope, attach(device, (CUstream)stream, gone, context, &attached));
  if (!attached) gone(context);
  return status;
}

static pl_status launch_graph(pl_device *device, pl_native_stream *stream, pl_native_graph *graph) {
  PL_CUDA_RETURN_IN_SCOPE(device, PL_CU(device, GraphLaunch, (CUgraphExec)graph, (CUstream)stream));
}

static void destroy_graph(pl_device *device, pl_native_graph *graph) {
  PL_CUDA_QUIETLY(device, cu.GraphExecDestroy((CUgraphExec)graph));
}

void pl_cuda_add_graphs(pl_backend *backend) {
  backend->chain_create = create_chain;
  backend->chain_launch = launch_chain;
  backend->chain_destroy = destroy_chain;
  backend->capture_begin = begin_capture;
  backend->capture_end = end_capture;
  backend->capture_query = query_capture;
  backend->capture_watch = watch_capture;
  backend->graph_launch = launch_graph;
  backend->graph_destroy = destroy_graph;
}
