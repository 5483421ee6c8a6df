// Locks, time, and how native code gives way to the interpreter without knowing it.
//
// Code calls pl_may_block() before anything that can wait, which gives up the GIL for the rest of the
// call from Python. The GIL comes back only after that call, so nobody waits for it while holding a lock.
#ifndef PL_CORE_THREAD_H
#define PL_CORE_THREAD_H

#include <pthread.h>

#include "core/status.h"

typedef struct {
  bool inside;     // in a call from the interpreter
  bool deaf;       // it holds an outer lock, so signals have to wait
  void *detached;  // what `detach` gave, once the GIL is given up
  void *blocks;    // the layer above's; here because each thread-local variable costs a launch a call
} pl_thread;
// Declared const, as the C library's errno is, so that a function finds its thread only once.
__attribute__((const)) PL_DETOUR pl_thread *pl_this_thread(void);

// Set once by the layer above.
typedef struct {
  void *(*detach)(void);
  bool (*interrupted)(void);  // runs signal handlers
} pl_embedder;
extern pl_embedder pl_interpreter;

static inline void pl_may_block(void) {
  pl_thread *thread = pl_this_thread();
  if (PL_LIKELY(thread->inside && !thread->detached)) thread->detached = pl_interpreter.detach();
}

// Call with no lock held, unless the thread is deaf.
static inline pl_status pl_check_signals(void) {
  const pl_thread *thread = pl_this_thread();
  return thread->inside && !thread->deaf && pl_interpreter.interrupted() ? PL_INTERRUPTED : PL_OK;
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
PL_COLD pl_status pl_lock_in_slices(pl_mutex *mutex);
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

// For a stream's lock, which a launch into a full queue holds for as long as a kernel runs.
static inline pl_status pl_lock_unless_interrupted(pl_mutex *mutex) {
  return PL_LIKELY(pl_try_lock(mutex)) ? PL_OK : pl_lock_in_slices(mutex);
}

// An exchange would cost as much as locking. Without it a waiter that comes between the load and the store
// is not woken, so waiters look again by themselves.
static inline void pl_unlock(pl_mutex *mutex) {
  bool contended = atomic_load_explicit(&mutex->state, memory_order_relaxed) == PL_MUTEX_CONTENDED;
  pl_store(mutex->state, PL_MUTEX_FREE);
  if (PL_UNLIKELY(contended)) pl_mutex_wake(mutex);
}

uint64_t pl_now_ns(void);
// The processors that this process may run on.
unsigned pl_processor_count(void);

#endif
