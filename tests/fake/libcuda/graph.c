// Graphs, which are lists of work, and the user objects that they own.
#include "fake.h"

typedef struct CUgraphNode_st {
  Object object;
  Graph *graph;
  size_t index;
} Node;

typedef struct CUuserObject_st {
  Object object;
  CUhostFn destructor;
  void *context;
  unsigned references;
} UserObject;

static void user_object_release(UserObject *object, unsigned count) {
  if ((object->references -= count)) return;
  destroy(object);
  object->destructor(object->context);
}

Graph *graph_create(Kind kind) {
  Graph *graph = create(kind, NULL);
  graph->references = 1;
  return graph;
}

// The handle has one reference, and so has each launch that is not done.
void graph_release(Graph *graph) {
  if (--graph->references) return;
  for (size_t i = 0; i < graph->work_count; i++) free((void *)graph->work[i].launch.params);
  for (size_t i = 0; i < graph->owned_count; i++) user_object_release(graph->owned[i], 1);
  free(graph->work);
  free(graph->owned);
}

void graph_destroy(Graph *graph) {
  destroy(graph);
  graph_release(graph);
}

static CUresult prepare_node(const CUDA_KERNEL_NODE_PARAMS *node, Work *work) {
  Launch launch = {.grid = {node->gridDimX, node->gridDimY, node->gridDimZ},
                   .block = {node->blockDimX, node->blockDimY, node->blockDimZ},
                   .shared = node->sharedMemBytes};
  return launch_prepare(node->func, launch, node->kernelParams, node->extra, work);
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags) {
  ENTER();
  *graph = graph_create(GRAPH);
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
  ENTER();
  TRY(check(graph, GRAPH));
  graph_destroy(graph);
  return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS *params) {
  ENTER_CONTEXT();
  TRY(check(graph, GRAPH));
  if (count) TRY(check(*dependencies, GRAPH_NODE));
  bool follows =
      count == 1 && (*dependencies)->graph == graph && (*dependencies)->index + 1 == graph->work_count;
  REQUIRE(graph->work_count ? follows : !count, CUDA_ERROR_INVALID_VALUE,
          "the node must follow the last one");
  Work work;
  TRY(prepare_node(params, &work));
  *node = create(GRAPH_NODE, NULL);
  (*node)->graph = graph;
  (*node)->index = graph->work_count;
  APPEND(graph->work, graph->work_count) = work;
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *handle, CUgraph graph, unsigned long long flags) {
  ENTER_CONTEXT();
  TRY(check(graph, GRAPH));
  Graph *exec = graph_create(GRAPH_EXEC);
  exec->object.context = current;
  exec->origin = graph;
  for (size_t i = 0; i < graph->work_count; i++)
    APPEND(exec->work, exec->work_count) = work_clone(graph->work[i]);
  for (size_t i = 0; i < graph->owned_count; i++) {
    APPEND(exec->owned, exec->owned_count) = graph->owned[i];
    graph->owned[i]->references++;
  }
  *handle = (CUgraphExec)exec;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec handle, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *params) {
  if (fake_settings.instant) return CUDA_SUCCESS;
  ENTER_CONTEXT();
  Graph *exec = (Graph *)handle;
  TRY(check(exec, GRAPH_EXEC));
  TRY(check(node, GRAPH_NODE));
  REQUIRE(node->graph == exec->origin && node->graph->object.alive, CUDA_ERROR_INVALID_VALUE,
          "the node's graph is another one, or was destroyed");
  Work work;
  TRY(prepare_node(params, &work));
  free((void *)exec->work[node->index].launch.params);
  exec->work[node->index] = work;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec exec) {
  ENTER();
  TRY(check(exec, GRAPH_EXEC));
  graph_destroy((Graph *)exec);
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream) {
  if (fake_settings.instant) return CUDA_SUCCESS;
  ENTER();
  Graph *exec = (Graph *)handle;
  TRY(check(exec, GRAPH_EXEC));
  TRY(stream_resolve(&stream));
  if (stream->capture) {
    return capture_break(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                         "a graph was launched in it");
  }
  for (size_t i = 0; i < exec->work_count; i++) {
    Work work = work_clone(exec->work[i]);
    work.launch.from_graph = true;
    TRY(stream_submit(stream, work));
  }
  exec->references++;
  return stream_submit(stream, (Work){.kind = END_OF_GRAPH, .graph = exec});
}

CUresult cuUserObjectCreate(CUuserObject *object, void *context, CUhostFn destructor, unsigned references,
                            unsigned flags) {
  ENTER();
  REQUIRE(references && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, CUDA_ERROR_INVALID_VALUE,
          "it needs a reference and CU_USER_OBJECT_NO_DESTRUCTOR_SYNC");
  *object = create(USER_OBJECT, NULL);
  **object = (UserObject){(*object)->object, destructor, context, references};
  return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
  ENTER();
  TRY(check(object, USER_OBJECT));
  REQUIRE(count <= object->references, CUDA_ERROR_INVALID_VALUE, "it has fewer references than that");
  user_object_release(object, count);
  return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags) {
  ENTER();
  TRY(check(graph, GRAPH));
  TRY(check(object, USER_OBJECT));
  if (!(flags & CU_GRAPH_USER_OBJECT_MOVE)) object->references += count;
  while (count--) APPEND(graph->owned, graph->owned_count) = object;
  return CUDA_SUCCESS;
}
