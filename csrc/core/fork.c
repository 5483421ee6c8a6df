#include "core/fork.h"

#include "core/batch.h"
#include "core/capture.h"
#include "core/pool.h"

const pl_error pl_forked_error = {
    .status = PL_FAILED,
    .message =
        "CUDA cannot be used in a process that was forked after CUDA started: use multiprocessing's "
        "\"spawn\" start method, or the host device",
};

static pl_device *locked_host;

// These locks are held only briefly, so the fork can wait until their lists are whole.
static void before(void) {
  pl_device *device = pl_devices_first();
  while (device && !device->is_host) device = device->next;
  if (!device) return;
  pl_lock_slowly(&device->lock);
  pl_pools_for_each_lock(device, pl_lock_slowly);
  locked_host = device;
}

static void in_parent(void) {
  pl_device *host = locked_host;
  if (!host) return;
  pl_pools_for_each_lock(host, pl_unlock);
  pl_unlock(&host->lock);
}

static void in_child(void) {
  in_parent();
  for (pl_device *device = pl_devices_first(); device; device = device->next) {
    if (!device->is_host) {
      pl_store(device->lost, &pl_forked_error);
      continue;
    }
    // A stream's lock can be held for as long as its queue is full, by a thread that the child lacks.
    PL_LIST_EACH(link, &device->streams) {
      pl_stream *stream = PL_CONTAINER(link, pl_stream, link);
      pl_mutex_init(&stream->lock);
      pl_store(stream->slots, NULL);  // that thread may have been changing them too
      pl_batch_discard(stream);       // like queued work, these launches run only in the parent
    }
  }
}

void pl_fork_host_is_ready(void) {
  if (locked_host) pl_captures_end_others(locked_host);
}

pl_status pl_fork_watch(void) {
  return pthread_atfork(before, in_parent, in_child) ? pl_fail_malloc() : PL_OK;
}
