// Captures, and the graphs that they become.
#include <stdlib.h>

#include "backends/cuda/loop.h"

// Relaxed, so that what other code does meanwhile, a garbage collection above all, cannot break it.
static pl_status begin_capture(pl_device *device, pl_native_stream *stream) {
  PL_CUDA_RETURN_IN_SCOPE(
      device, PL_CU(device, StreamBeginCapture, (CUstream)stream, CU_STREAM_CAPTURE_MODE_RELAXED));
}

static pl_status begin_loop(pl_device *device, pl_native_stream *stream, uintptr_t flag,
                            pl_native_graph **loop) {
  if (!(*loop = calloc(1, sizeof **loop))) return pl_fail_malloc();
  (*loop)->flag = flag;
  return begin_capture(device, stream);
}

static pl_status look_for_priorities(pl_device *device, CUgraph graph, bool *found);

static pl_status look_at_node(pl_device *device, CUgraphNode node, bool *found) {
  CUgraphNodeType type;
  CUlaunchAttributeValue value;
  CUgraph child;
  PL_TRY(PL_CU(device, GraphNodeGetType, node, &type));
  if (type == CU_GRAPH_NODE_TYPE_KERNEL) {
    PL_TRY(PL_CU(device, GraphKernelNodeGetAttribute, node, CU_LAUNCH_ATTRIBUTE_PRIORITY, &value));
    *found = value.priority;
  }
  if (type != CU_GRAPH_NODE_TYPE_GRAPH) return PL_OK;
  PL_TRY(PL_CU(device, GraphChildGraphNodeGetGraph, node, &child));
  return look_for_priorities(device, child, found);
}

static pl_status look_for_priorities(pl_device *device, CUgraph graph, bool *found) {
  CUgraphNode *nodes;
  size_t count = 0;
  pl_status status = pl_cuda_list_nodes(device, graph, &nodes, &count);
  for (size_t i = 0; i < count && !status && !*found; i++) status = look_at_node(device, nodes[i], found);
  free((void *)nodes);
  return status;
}

pl_status pl_cuda_instantiate(pl_device *device, CUgraph graph, unsigned flags, CUgraphExec *executable) {
  uint64_t began = pl_now_ns();
  pl_status status = PL_CU(device, GraphInstantiateWithFlags, executable, graph, flags);
  atomic_fetch_add(&device->instantiating_ns, pl_now_ns() - began);
  return status;
}

// A graph that was captured with no priority has that of the stream which it is launched on.
static pl_status instantiate_capture(pl_device *device, CUstream stream, pl_native_graph **made) {
  CUgraph graph;
  PL_TRY(PL_CU(device, StreamEndCapture, stream, &graph));
  if (!*made && !(*made = calloc(1, sizeof **made))) {
    cu.GraphDestroy(graph);
    return pl_fail_malloc();
  }
  (*made)->graph = graph;
  if ((*made)->flag) return PL_OK;
  bool has_priorities = false;
  PL_TRY(look_for_priorities(device, graph, &has_priorities));
  unsigned flags = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                   (has_priorities ? CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY : 0);
  return pl_cuda_instantiate(device, graph, flags, &(*made)->executable);
}

static void discard_capture(CUstream stream) {
  CUgraph graph;
  if (cu.StreamEndCapture(stream, &graph) == CUDA_SUCCESS) cu.GraphDestroy(graph);
}

static pl_status end_capture(pl_device *device, pl_native_stream *stream, pl_native_graph **graph) {
  pl_cuda_scope scope;
  pl_status status = pl_cuda_enter_relaxed(device, &scope);
  if (!status) return pl_cuda_leave(&scope, instantiate_capture(device, (CUstream)stream, graph));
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

static pl_status ask_about_capture(pl_device *device, CUstream stream, uint64_t *id) {
  CUstreamCaptureStatus state = CU_STREAM_CAPTURE_STATUS_NONE;
  CUresult result = cu.StreamIsCapturing(stream, &state);
  *id = result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ? PL_CAPTURE_UNUSABLE : 0;
  if (PL_UNLIKELY(*id)) return PL_OK;
  PL_TRY(pl_cuda_status(device, result, "cuStreamIsCapturing"));
  return PL_UNLIKELY(state) ? describe_capture(device, stream, id, NULL) : PL_OK;
}

static pl_status query_capture(pl_device *device, pl_native_stream *stream, uint64_t *id) {
  PL_TRY(pl_device_check(device));
  // A stream knows its context, unless it is a default one.
  if (PL_LIKELY((CUstream)stream > CU_STREAM_PER_THREAD))
    return ask_about_capture(device, (CUstream)stream, id);
  pl_cuda_scope scope;
  PL_TRY(pl_cuda_enter(device, &scope));
  return pl_cuda_leave(&scope, ask_about_capture(device, (CUstream)stream, id));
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
  PL_CUDA_RETURN_ON_STREAM(device, stream, PL_CU(device, GraphLaunch, graph->executable, (CUstream)stream));
}

static pl_status add_child(pl_device *device, CUstream stream, CUgraph child) {
  CUstreamCaptureStatus state;
  CUgraph around;
  const CUgraphNode *before;
  const CUgraphEdgeData *edges;  // the child waits in full, whatever these say
  size_t count;
  CUgraphNode node;
  PL_TRY(PL_CU(device, StreamGetCaptureInfo, stream, &state, NULL, &around, &before, &edges, &count));
  PL_TRY(PL_CU(device, GraphAddChildGraphNode, &node, around, before, count, child));
  return PL_CU(device, StreamUpdateCaptureDependencies, stream, &node, NULL, 1,
               CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

static pl_status nest_graph(pl_device *device, pl_native_stream *stream, pl_native_graph *graph,
                            pl_native_graph *around) {
  PL_CUDA_RETURN_ON_STREAM(device, stream,
                           graph->flag ? pl_cuda_nest_loop(device, (CUstream)stream, graph, around)
                                       : add_child(device, (CUstream)stream, graph->graph));
}

static pl_status draw_graph(pl_device *device, pl_native_graph *graph, const char *path) {
  PL_CUDA_RETURN_IN_SCOPE(device, PL_CU(device, GraphDebugDotPrint, graph->graph, path, 0));
}

static void dismantle(pl_native_graph *graph) {
  if (graph->executable) cu.GraphExecDestroy(graph->executable);
  if (graph->graph) cu.GraphDestroy(graph->graph);
}

static void destroy_graph(pl_device *device, pl_native_graph *graph) {
  PL_CUDA_QUIETLY(device, dismantle(graph));
  for (pl_cuda_cut *cut = graph->cuts, *next; cut; cut = next) {
    next = cut->next;
    free(cut);
  }
  free(graph);
}

const pl_graph_ops pl_cuda_graphs = {
    .capture_begin = begin_capture,
    .capture_end = end_capture,
    .capture_query = query_capture,
    .capture_watch = watch_capture,
    .loop_begin = begin_loop,
    .launch = launch_graph,
    .nest = nest_graph,
    .draw = draw_graph,
    .destroy = destroy_graph,
};
