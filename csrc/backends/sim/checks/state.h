// What the checks keep for a running kernel. The files beside this one say what it means.
#pragma once

#include "backends/cpu/clock.h"
#include "backends/sim/op.h"

// Who makes an access: the thread itself, or the hardware for it, until a wait of the right kind.
typedef enum {
  SIM_BY_COPY,        // cp.async
  SIM_BY_BULK_READ,   // of a bulk group
  SIM_BY_BULK_WRITE,  // the same
  SIM_BY_WGMMA,
  SIM_BY_MBARRIER,  // a copy that completes on one; its "thread" is the number of a channel
  SIM_BY_THREAD = -1,
} sim_agent;

enum { SIM_THREAD_BITS = 10, SIM_AGENT_BITS = 3, SIM_BLOCK_KEYS = 1 << (SIM_THREAD_BITS + SIM_AGENT_BITS) };
enum { SIM_COMMIT_KINDS = 4, SIM_COMMITS = 32, SIM_CHANNELS = 1024, SIM_ORIGINS = 127 };

typedef struct {
  uint32_t count;
  struct {
    sim_mask lanes;
    uint32_t time;
  } latest[SIM_COMMITS];
} sim_commits;

typedef struct {
  uint32_t synced_at;   // all lanes' accesses up to this time precede all lanes'
  pl_cpu_clock *known;  // to all lanes
  uint32_t group_count;
  struct {
    sim_mask lanes;  // no lane is in two groups
    pl_cpu_clock *known;
  } groups[SIM_LANES];
  uint64_t last_meeting;  // a digest of the lanes that last synchronised, if nothing has happened since
  uint64_t cleared, cleared_count;  // a range of stamps that were found to precede all lanes
  sim_commits commits[SIM_COMMIT_KINDS];
} sim_warp_order;

typedef struct {
  uint64_t first_key;
  uint32_t synced_at;                      // as a warp's
  pl_cpu_clock *fenced, *fenced_for_grid;  // by any fence, and by those that other clusters heed
  pl_cpu_clock *awaiting_fence;            // what relaxed reads have found released
  uint32_t channel_count;
  struct {
    uint32_t barrier;
    uint16_t thread;
  } * channels;
} sim_block_order;

// What was released at each of some addresses. All zeros is empty.
typedef struct {
  struct sim_signal {
    const void *place;
    pl_cpu_clock *released, *completed;  // the second is for an mbarrier's latest phase
  } * items;
  size_t count, capacity;
} sim_signals;

// Where undefined bits came from.
typedef enum { SIM_FROM_MEMORY, SIM_FROM_SHUFFLE, SIM_FROM_DIVISION, SIM_FROM_RACE } sim_cause;
typedef struct {
  const sim_op *op;
  sim_cause cause;
  uint8_t space;  // these two are for memory
  uint64_t address;
  uint64_t read, write;  // the stamps of a race
} sim_origin;

// In registers and memory an origin is its index plus 1, with this bit once something was computed from it.
enum { SIM_COMPUTED = 0x80 };
