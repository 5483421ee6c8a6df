// Copies of pageable memory. One thread's memcpy is far slower than the bus, so several threads each pass
// chunks through two page-locked buffers, filling one while the other travels.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "cuda/entries.h"

enum { CHUNK_BYTES = 2 << 20, MOST_LANES = 16, CHUNKS_PER_LANE = 2 };

typedef struct {
  pl_device *device;
  pl_location target, source;
  size_t size;
  _Atomic size_t next;
} job;

typedef struct {
  CUstream stream;
  CUevent arrived[2];
  char *buffers;
  job *job;
  pl_error error;
} lane;

struct pl_cuda_staging {
  char *buffers;  // of all lanes
  size_t lane_count;
  lane lanes[MOST_LANES];
};

static pl_status equip(pl_device *device, lane *lane) {
  if (!lane->stream)
    PL_TRY(PL_CU(device, StreamCreateWithPriority, &lane->stream, CU_STREAM_NON_BLOCKING, 0));
  for (int i = 0; i < 2; i++) {
    if (!lane->arrived[i]) PL_TRY(PL_CU(device, EventCreate, &lane->arrived[i], CU_EVENT_DISABLE_TIMING));
  }
  return PL_OK;
}

// The GPU reads these bytes next, so they are of no use in the processor's cache.
static void copy_past_cache(char *buffer, const char *source, size_t size) {
  size_t done = 0;
#ifdef __SSE2__
  for (; done + 64 <= size; done += 64) {
    for (int i = 0; i < 4; i++)
      _mm_stream_si128((__m128i *)(buffer + done) + i, _mm_loadu_si128((const __m128i *)(source + done) + i));
  }
  _mm_sfence();
#endif
  memcpy(buffer + done, source + done, size - done);
}

// The size of the next chunk that no lane has taken, or 0.
static size_t claim(job *job, size_t *offset) {
  *offset = atomic_fetch_add(&job->next, CHUNK_BYTES);
  if (*offset >= job->size) return 0;
  return job->size - *offset < CHUNK_BYTES ? job->size - *offset : CHUNK_BYTES;
}

static pl_status upload(lane *lane, job *job) {
  pl_device *device = job->device;
  for (size_t turn = 0, offset, size; (size = claim(job, &offset)); turn++) {
    char *buffer = lane->buffers + turn % 2 * CHUNK_BYTES;
    if (turn >= 2) PL_TRY(PL_CU(device, EventSynchronize, lane->arrived[turn % 2]));
    copy_past_cache(buffer, (char *)job->source.address + offset, size);
    PL_TRY(PL_CU(device, MemcpyHtoDAsync, job->target.address + offset, buffer, size, lane->stream));
    PL_TRY(PL_CU(device, EventRecord, lane->arrived[turn % 2], lane->stream));
  }
  return PL_OK;
}

static pl_status download(lane *lane, job *job) {
  pl_device *device = job->device;
  size_t offsets[2] = {0}, sizes[2] = {0};
  for (size_t now = 0, before = 1;; before = now, now ^= 1) {
    if ((sizes[now] = claim(job, &offsets[now]))) {
      PL_TRY(PL_CU(device, MemcpyDtoHAsync, lane->buffers + now * CHUNK_BYTES,
                   job->source.address + offsets[now], sizes[now], lane->stream));
      PL_TRY(PL_CU(device, EventRecord, lane->arrived[now], lane->stream));
    }
    if (sizes[before]) {
      PL_TRY(PL_CU(device, EventSynchronize, lane->arrived[before]));
      memcpy((char *)job->target.address + offsets[before], lane->buffers + before * CHUNK_BYTES,
             sizes[before]);
    }
    if (!sizes[now]) return PL_OK;
  }
}

static pl_status work(lane *lane, job *job) {
  PL_TRY(equip(job->device, lane));
  pl_device *device = job->device;
  pl_status status = !lane->buffers       ? device->backend->copy(device, (pl_native_stream *)lane->stream,
                                                                  job->target, job->source, job->size)
                     : job->target.device ? upload(lane, job)
                                          : download(lane, job);
  // Also after a failure, since the next copy reuses the buffers.
  CUresult drained = cu.StreamSynchronize(lane->stream);
  return status ? status : pl_cuda_status(job->device, drained, "cuStreamSynchronize");
}

static pl_status work_in_scope(lane *lane) {
  PL_CUDA_RETURN_IN_SCOPE(lane->job->device, work(lane, lane->job));
}

static void *run_lane(void *context) {
  lane *lane = context;
  if (work_in_scope(lane)) lane->error = *pl_last_error();
  return NULL;
}

static pl_status allocate_buffers(pl_device *device, struct pl_cuda_staging *staging) {
  size_t processors = pl_processor_count();
  staging->lane_count = processors < MOST_LANES ? processors : MOST_LANES;
  void *buffers = NULL;
  pl_cuda_scope scope;
  PL_TRY(pl_cuda_enter_relaxed(device, &scope));
  pl_status status = PL_CU(device, MemHostAlloc, &buffers, staging->lane_count * 2 * CHUNK_BYTES, 0);
  if (!status) staging->buffers = buffers;
  return pl_cuda_leave(&scope, status);
}

static pl_status run(struct pl_cuda_staging *staging, job *job) {
  lane *lanes = staging->lanes;
  lanes[0].job = job;
  if (job->size < CHUNK_BYTES) return work_in_scope(&lanes[0]);  // not worth making the buffers for
  if (!staging->buffers) PL_TRY(allocate_buffers(job->device, staging));
  size_t wanted = job->size / CHUNK_BYTES / CHUNKS_PER_LANE;
  if (wanted > staging->lane_count) wanted = staging->lane_count;
  for (size_t i = 0; i < staging->lane_count; i++) {
    lanes[i].buffers = staging->buffers + i * 2 * CHUNK_BYTES;
    lanes[i].job = job;
    lanes[i].error.status = PL_OK;
  }
  // Signals belong to the interpreter's threads. Lanes that cannot start leave their share to the rest.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &before);
  pthread_t threads[MOST_LANES];
  size_t count = 1;
  while (count < wanted && !pthread_create(&threads[count], NULL, run_lane, &lanes[count])) count++;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  run_lane(&lanes[0]);
  for (size_t i = 1; i < count; i++) pthread_join(threads[i], NULL);
  for (size_t i = 0; i < count; i++) {
    if (lanes[i].error.status) return pl_fail_again(&lanes[i].error);
  }
  return PL_OK;
}

static pl_status copy_now(pl_device *device, pl_location target, pl_location source, size_t size) {
  PL_TRY(pl_device_check(device));
  pl_cuda_gpu *gpu = pl_cuda_gpu_of(device);
  pl_may_block();
  pl_lock(&gpu->staging_lock);
  if (!gpu->staging) gpu->staging = calloc(1, sizeof *gpu->staging);
  job job = {device, target, source, size};
  pl_status status = gpu->staging ? run(gpu->staging, &job) : pl_fail_malloc();
  pl_unlock(&gpu->staging_lock);
  return status;
}

void pl_cuda_add_staging(pl_backend *backend) { backend->copy_now = copy_now; }
