// Locks, time, and how native code gives way to the interpreter without knowing it.
//
// Code calls pl_may_block() before anything that can wait, which gives up the GIL for the rest of the
// call from Python. The GIL comes back only after that call, so nobody waits for it while holding a lock.
#ifndef PL_CORE_THREAD_H
#define PL_CORE_THREAD_H

#include <pthread.h>

#include "core/status.h"

// Set once by the layer above. The first two do nothing on a thread that is not in a call from it.
typedef struct {
  void (*may_block)(void);
  bool (*interrupted)(void);  // runs signal handlers: call with no lock held
  bool (*finalizing)(void);   // it has begun to free its objects, and ends threads that call it
} pl_embedder;
extern pl_embedder pl_interpreter;

static inline void pl_may_block(void) { pl_interpreter.may_block(); }
static inline pl_status pl_check_signals(void) {
  return pl_interpreter.interrupted() ? PL_INTERRUPTED : PL_OK;
}

// How long a wait may last before it looks at signals again.
#define PL_WAIT_SLICE_NS 20000000

// A futex, all zeros when free. Inline, it costs a launch a third of what the C library's mutex does.
typedef struct {
  _Atomic uint32_t state;
} pl_mutex;
enum { PL_MUTEX_FREE, PL_MUTEX_HELD, PL_MUTEX_CONTENDED };

// Waits without giving way to the interpreter.
PL_COLD void pl_lock_slowly(pl_mutex *mutex);
PL_COLD void pl_mutex_wake(pl_mutex *mutex);

static inline void pl_mutex_init(pl_mutex *mutex) { atomic_init(&mutex->state, PL_MUTEX_FREE); }

static inline bool pl_try_lock(pl_mutex *mutex) {
  uint32_t expected = PL_MUTEX_FREE;
  return atomic_compare_exchange_strong(&mutex->state, &expected, PL_MUTEX_HELD);
}

static inline void pl_lock(pl_mutex *mutex) {
  if (PL_LIKELY(pl_try_lock(mutex))) return;
  pl_may_block();
  pl_lock_slowly(mutex);
}

static inline void pl_unlock(pl_mutex *mutex) {
  if (PL_UNLIKELY(atomic_exchange(&mutex->state, PL_MUTEX_FREE) == PL_MUTEX_CONTENDED)) pl_mutex_wake(mutex);
}

uint64_t pl_now_ns(void);
// The processors that this process may run on.
unsigned pl_processor_count(void);

#endif
