// Nearly all stamps pass at a glance, so the loops that *skim* them make no calls. They stop at a cell that
// does not, which check_cell then takes.
#include "backends/sim/checks/races.h"

#include <sched.h>

#include "backends/sim/access.h"
#include "backends/sim/checks/conflicts.h"
#include "backends/sim/checks/ordering.h"
#include "backends/sim/fault.h"
#include "backends/sim/lanes.h"

static const uint64_t no_stamps[SIM_PAGE_BYTES];  // for a plane that a page lacks

static void leave_page(sim_visit *v, sim_mask visited) {
  if (!v->is_shared_with_threads || !v->page) return;
  if (v->writes && !v->is_atomic && sim_site_of(v->warp)->is_store) sim_store_early(v, visited);
  pl_store(v->page->is_locked, false);
}

static _Noreturn PL_COLD void lack_memory(sim_visit *v) {
  leave_page(v, 0);
  sim_fault(v->warp, __builtin_ctz(v->lanes), SIM_OUT_OF_MEMORY,
            "the process has no memory for checking races");
}

static uint64_t *plane_of(sim_visit *v, sim_plane plane) {
  if (!v->page->planes[plane] && !sim_make_plane(v->cursor, v->page, plane)) lack_memory(v);
  return v->page->planes[plane];
}

static PL_INLINE sim_page *page_in(sim_chunk *chunk, const char *place) {
  return &chunk->pages[((uintptr_t)place >> SIM_PAGE_BITS) % SIM_CHUNK_PAGES];
}

static PL_INLINE sim_chunk *enter_page(sim_visit *v, const char *place, unsigned lane) {
  uint64_t number = (uintptr_t)place >> SIM_CHUNK_BITS;
  sim_chunk *chunk = v->cursor->recent[number % SIM_RECENT_CHUNKS];
  if (PL_UNLIKELY(!chunk || chunk->number != number) && !(chunk = sim_find_chunk(v->cursor, number)))
    lack_memory(v);
  sim_page *page = page_in(chunk, place);
  if (page != v->page && v->is_shared_with_threads) {
    leave_page(v, sim_lanes_before(v, lane));
    for (unsigned tries = 1; !sim_try_lock_page(page); tries++) {
      if (tries % 256 == 0) sched_yield();
    }
  }
  v->page = page;
  if (PL_UNLIKELY(!page->is_open) && !sim_open_page(v->cursor, page, v->is_global)) lack_memory(v);
  if (PL_UNLIKELY(sim_cell_bits(page) > v->cell_bits) && !sim_split_cells(v->cursor, page, v->cell_bits))
    lack_memory(v);
  plane_of(v, v->writes ? SIM_WRITES : SIM_READS);
  return chunk;
}

static PL_INLINE uint64_t identity_bits(const sim_stamp_layout *layout) {
  return UINT64_MAX << layout->agent_shift | (uint64_t)((1 << SIM_THREAD_BITS) - 1) << layout->thread_shift;
}

static bool is_harmless(const sim_visit *v, uint64_t stamp, uint64_t own) {
  return stamp < v->floor || stamp - v->block < v->settled || !((stamp ^ own) & identity_bits(v->layout));
}

static PL_INLINE bool is_excused(const sim_visit *v, uint64_t write) {
  return (write & v->excused) || write - v->warp->order.cleared < v->warp->order.cleared_count;
}

// Of a block's readers of global memory, the lowest thread is kept, for is_spare_copy.
static PL_INLINE bool outranks(const sim_visit *v, uint64_t own, uint64_t read) {
  uint64_t identity = identity_bits(v->layout);
  return v->is_global && (own & identity) < (read & identity) && !((own ^ read) >> v->layout->agent_shift);
}

// Notes stamps like this one that precede all of the warp's lanes, and so always will.
static void remember(sim_visit *v, uint64_t stamp) {
  const sim_stamp_layout *layout = v->layout;
  sim_warp_order *order = &v->warp->order;
  uint64_t key = sim_stamp_key(layout, stamp), time = sim_stamp_time(layout, stamp), least = UINT32_MAX;
  if (key < v->common.first || key > v->common.last || time > v->common.time) return;
  const uint32_t *block = v->warp->cluster->launch->shape.block;
  uint64_t first = key >> SIM_THREAD_BITS << SIM_THREAD_BITS,
           end = first + (uint64_t)block[0] * block[1] * block[2];
  if (sim_stamp_agent(layout, stamp) > SIM_BY_COPY) least = 0;
  for (uint64_t next = first; next < end && least >= time;) {
    pl_cpu_range range = pl_cpu_clock_find(order->known, next);
    least = range.time < least ? range.time : least, next = range.last + 1;
  }
  order->cleared = least >= time ? stamp >> layout->agent_shift << layout->agent_shift : stamp;
  order->cleared_count = least >= time ? (least + 1) << layout->time_shift : 1;
}

// Atomics excuse each other, so one cannot stand for the plain write before it, such as a counter's zero.
static PL_INLINE bool would_hide(const sim_visit *v, uint64_t write) {
  return v->is_atomic && !(write & SIM_STAMP_ATOMIC) && write >= v->floor &&
         (v->is_global || write - v->block >= v->settled);
}

// A blind update tells its thread nothing of those before it, so it cannot stand for another block's either.
static PL_INLINE bool leaves_unseen(const sim_visit *v, uint64_t write) {
  return v->is_blind && (write & SIM_STAMP_ATOMIC) &&
         (write ^ v->block) >> v->layout->agent_shift >> SIM_AGENT_BITS;
}

static PL_INLINE bool may_skim(const sim_visit *v, const sim_page *page) {
  return !page->planes[SIM_UNSEEN_WRITES] || v->is_blind;
}

static PL_NOINLINE void check_cell(sim_visit *v, unsigned lane, char *place) {
  const uint64_t own = v->first + lane * v->step,
                 self = v->self + ((uint64_t)lane << v->layout->thread_shift);
  size_t cell = (uintptr_t)place % SIM_PAGE_BYTES >> sim_cell_bits(v->page);
  if (!v->is_blind && sim_stamp_in(v, SIM_UNSEEN_WRITES, cell)) {
    if (!v->is_atomic) sim_check_against_unseen_write(v, lane, place, cell, own);
    if (v->is_atomic || v->writes) v->page->planes[SIM_UNSEEN_WRITES][cell] = 0;
  }
  uint64_t old = sim_stamp_in(v, SIM_WRITES, cell);
  if (!is_harmless(v, old, self)) {
    if (sim_check_against_write(v, lane, place, cell, own)) return;
    remember(v, old);
  }
  if (!v->writes) {
    old = sim_stamp_in(v, SIM_READS, cell);
    bool replaces = is_harmless(v, old, own) && !(old & SIM_STAMP_ATOMIC),
         leads = replaces || outranks(v, own, old);
    if (!replaces) plane_of(v, SIM_OTHER_READS)[cell] = leads ? old : own;
    if (leads) v->page->planes[SIM_READS][cell] = own;
    return;
  }
  for (sim_plane plane = SIM_READS; plane < SIM_PLANES; plane++) {
    if (!is_harmless(v, old = sim_stamp_in(v, plane, cell), self))
      sim_check_against_read(v, lane, place, cell, own, old);
  }
  for (sim_plane plane = SIM_READS; v->forgets_reads && plane < SIM_PLANES; plane++) {
    if (v->page->planes[plane]) v->page->planes[plane][cell] = 0;
  }
  old = v->page->planes[SIM_WRITES][cell];
  if (would_hide(v, old)) plane_of(v, SIM_OTHER_READS)[cell] = old;  // where later writes look
  if (leaves_unseen(v, old)) plane_of(v, SIM_UNSEEN_WRITES)[cell] = old;
  v->page->planes[SIM_WRITES][cell] = own;
}

// Where a walk through the lanes' cells has got to.
typedef struct {
  sim_mask rest;
  uint32_t done;  // bytes of the first of those
} progress;

// What a glance at a stamp needs, in few enough numbers to stay in registers. With `is_alone`, all stamps
// below the settled ones are harmless, as in the shared memory of a block without a cluster.
typedef struct {
  uint64_t floor, block, settled, identity;
  bool is_alone;
} glance;

static PL_INLINE bool passes(glance at, uint64_t stamp, uint64_t own) {
  bool is_old =
      at.is_alone ? stamp < at.block + at.settled : (stamp - at.block < at.settled) | (stamp < at.floor);
  return is_old | !((stamp ^ own) & at.identity);
}

static PL_INLINE bool replaces(glance at, uint64_t read, uint64_t own) {
  return passes(at, read, own) & !(read & SIM_STAMP_ATOMIC);
}

// Does what check_cell would for a whole warp that takes one cell after another, if all of them pass at a
// glance. Reads that pass need not be forgotten.
static PL_INLINE bool skim_row(const sim_visit *v, glance at, const sim_page *page, size_t cell,
                               bool writes) {
  const uint64_t *rows[SIM_PLANES], first = v->first, step = v->step, self = v->self;
  for (int plane = 0; plane < SIM_PLANES; plane++)
    rows[plane] = page->planes[plane] ? page->planes[plane] + cell : no_stamps;
  uint64_t fails = writes && v->is_atomic, offset = 0;  // skim_cell asks would_hide
  for (int lane = 0; lane < SIM_LANES; lane++, offset += step) {
    uint64_t earlier = rows[SIM_READS][lane];
    fails |= !passes(at, rows[SIM_WRITES][lane], self + offset);
    fails |=
        writes ? !passes(at, earlier, self + offset) | !passes(at, rows[SIM_OTHER_READS][lane], self + offset)
               : !replaces(at, earlier, first + offset);
  }
  if (fails) return false;
  uint64_t *row = page->planes[writes ? SIM_WRITES : SIM_READS] + cell, own = first;
  for (int lane = 0; lane < SIM_LANES; lane++, own += step) row[lane] = own;
  return true;
}

// The same for any one cell. False if it needs more than a glance, and then nothing has changed.
static PL_INLINE bool skim_cell(const sim_visit *v, glance at, uint64_t *const planes[SIM_PLANES],
                                size_t cell, uint64_t own, uint64_t self, bool writes) {
  uint64_t written = planes[SIM_WRITES][cell], read = planes[SIM_READS][cell];
  if (PL_UNLIKELY(!passes(at, written, self)) && !is_excused(v, written)) return false;
  if (writes) {
    if (PL_UNLIKELY(!passes(at, read, self) || !passes(at, planes[SIM_OTHER_READS][cell], self)))
      return false;
    if (PL_UNLIKELY(would_hide(v, written) || leaves_unseen(v, written))) return false;
    planes[SIM_WRITES][cell] = own;
  } else if (replaces(at, read, own)) {
    planes[SIM_READS][cell] = own;
  } else {
    if (PL_UNLIKELY(planes[SIM_OTHER_READS] == no_stamps || (!at.is_alone && outranks(v, own, read))))
      return false;
    planes[SIM_OTHER_READS][cell] = own;
  }
  return true;
}

static PL_INLINE void read_planes(const sim_page *page, uint64_t *planes[SIM_PLANES]) {
  _Pragma("GCC unroll 3") for (int plane = 0; plane < SIM_PLANES; plane++) planes[plane] =
      page->planes[plane] ? page->planes[plane] : (uint64_t *)no_stamps;
}

// For as long as lanes have `count` cells each and lie in the visit's page, or, if a chunk is given, in its
// pages that are cut alike. To look each lane's page up costs less than to mispredict where one is left.
static PL_INLINE progress skim_lanes(const sim_visit *v, glance at, sim_chunk *chunk, sim_mask rest,
                                     bool writes, size_t count) {
  char *const *const places = v->places;
  const uint64_t bits = sim_cell_bits(v->page), leader = __builtin_ctz(rest), first = v->first,
                 step = v->step;
  const uint64_t agent = (first + leader * step) ^ (v->self + (leader << v->layout->thread_shift));
  const uintptr_t reach = chunk ? 1 << SIM_CHUNK_BITS : SIM_PAGE_BYTES,
                  start = (uintptr_t)places[leader] & -reach;
  const uint8_t fineness = v->page->fineness;
  uint64_t *planes[SIM_PLANES];
  read_planes(v->page, planes);
  for (; rest; rest &= rest - 1) {
    const uint64_t lane = __builtin_ctz(rest), own = first + lane * step,
                   offset = (uintptr_t)places[lane] - start;
    if (offset >= reach) break;
    if (chunk) {
      const sim_page *page = &chunk->pages[offset >> SIM_PAGE_BITS];
      if (page->fineness != fineness || !page->planes[writes ? SIM_WRITES : SIM_READS] ||
          (!at.is_alone && !may_skim(v, page)))
        break;
      read_planes(page, planes);
    }
    _Pragma("GCC unroll 2") for (size_t i = 0; i < count; i++) {
      size_t cell = (offset % SIM_PAGE_BYTES >> bits) + i;
      if (PL_UNLIKELY(!skim_cell(v, at, planes, cell, own, own ^ agent, writes)))
        return (progress){rest, (uint32_t)i << bits};
    }
  }
  return (progress){rest};
}

static PL_INLINE progress skim_by_count(const sim_visit *v, glance at, sim_chunk *chunk, sim_mask rest,
                                        bool writes) {
  size_t count = v->size >> sim_cell_bits(v->page);
  return count == 1   ? skim_lanes(v, at, chunk, rest, writes, 1)
         : count == 2 ? skim_lanes(v, at, chunk, rest, writes, 2)
                      : skim_lanes(v, at, chunk, rest, writes, count);
}

static PL_INLINE bool is_row(const sim_visit *v, const sim_page *page) {
  uintptr_t gaps = 0, next = (uintptr_t)v->places[0];
  if (v->size != 1u << sim_cell_bits(page) || next % SIM_PAGE_BYTES + SIM_LANES * v->size > SIM_PAGE_BYTES)
    return false;
  for (int lane = 0; lane < SIM_LANES; lane++, next += v->size) gaps |= (uintptr_t)v->places[lane] ^ next;
  return !gaps;
}

// A guess, for speed.
static PL_INLINE bool is_in_one_page(const sim_visit *v, sim_mask lanes) {
  uintptr_t first = (uintptr_t)v->places[__builtin_ctz(lanes)], others = 0;
  if (lanes != SIM_ALL_LANES)
    return ((uintptr_t)v->places[SIM_LANES - 1 - __builtin_clz(lanes)] ^ first) < SIM_PAGE_BYTES;
  SIM_EACH_LANE(lane) others |= (uintptr_t)v->places[lane] ^ first;
  return others < SIM_PAGE_BYTES;
}

static PL_INLINE progress skim(const sim_visit *v, sim_chunk *chunk, progress from, bool writes,
                               bool is_alone) {
  const glance at = {v->floor, v->block, v->settled, identity_bits(v->layout), is_alone};
  if (!may_skim(v, v->page)) return from;
  if (from.rest == SIM_ALL_LANES && !from.done && is_row(v, v->page) &&
      skim_row(v, at, v->page, (uintptr_t)v->places[0] % SIM_PAGE_BYTES >> sim_cell_bits(v->page), writes))
    return (progress){0};
  if (from.done) return from;
  // Beside other threads it has locked only its own page.
  return v->is_shared_with_threads || is_in_one_page(v, from.rest)
             ? skim_by_count(v, at, NULL, from.rest, writes)
             : skim_by_count(v, at, chunk, from.rest, writes);
}

#define DEFINE_SKIM(name, writes, is_alone)                                                            \
  SIM_HOT PL_NOINLINE __attribute__((nonnull)) static progress name(const sim_visit *restrict v,       \
                                                                    sim_chunk *chunk, progress from) { \
    return skim(v, chunk, from, writes, is_alone);                                                     \
  }
DEFINE_SKIM(skim_reads, false, false)
DEFINE_SKIM(skim_writes, true, false)
DEFINE_SKIM(skim_own_reads, false, true)
DEFINE_SKIM(skim_own_writes, true, true)

// Another guess. A regular stride mostly comes back to stamps that are in the cache.
static PL_INLINE bool is_scattered(char *const *places, sim_mask lanes) {
  if (lanes != SIM_ALL_LANES) return false;
  uintptr_t first = (uintptr_t)places[0], second = (uintptr_t)places[1];
  return (first ^ second) >= SIM_PAGE_BYTES && second - first != (uintptr_t)places[2] - second;
}

// So that lanes do not wait for memory one after another. A chunk that is not the lane's only spoils the
// hint.
static PL_NOINLINE void prefetch_stamps(const sim_visit *v) {
  SIM_EACH_LANE(lane) {
    uintptr_t place = (uintptr_t)v->places[lane];
    sim_chunk *chunk = v->cursor->recent[(place >> SIM_CHUNK_BITS) % SIM_RECENT_CHUNKS];
    sim_page *page = chunk ? page_in(chunk, v->places[lane]) : NULL;
    if (!page || (v->is_shared_with_threads && !sim_try_lock_page(page))) continue;
    for (int plane = 0; plane < SIM_PLANES; plane++) {
      if (page->planes[plane])
        __builtin_prefetch(page->planes[plane] + (place % SIM_PAGE_BYTES >> sim_cell_bits(page)));
    }
    if (v->is_shared_with_threads) pl_store(page->is_locked, false);
  }
}

static void walk(sim_visit *v, progress at) {
  if (v->is_global && is_scattered(v->places, at.rest)) prefetch_stamps(v);
  bool is_alone = !v->is_global && v->warp->cluster->launch->cluster_blocks == 1;
  while (at.rest) {
    unsigned lane = __builtin_ctz(at.rest);
    char *place = v->places[lane] + at.done;
    sim_chunk *chunk = enter_page(v, place, lane);
    progress next = is_alone    ? v->writes ? skim_own_writes(v, chunk, at) : skim_own_reads(v, chunk, at)
                       : v->writes ? skim_writes(v, chunk, at)
                                : skim_reads(v, chunk, at);
    if (next.rest == at.rest && next.done == at.done) {
      check_cell(v, lane, place);
      next.done += 1u << sim_cell_bits(v->page);
      if (next.done >= v->size) next = (progress){at.rest & (at.rest - 1)};
    }
    at = next;
  }
  leave_page(v, v->lanes);
}

// Of neighbours that read one place, only the first and the last would be remembered.
SIM_HOT static sim_mask distinct_readers(char *const *places, sim_mask lanes) {
  sim_mask repeats = 0;
  if (lanes != SIM_ALL_LANES || places[0] != places[2]) return lanes;
  for (int lane = 1; lane < SIM_LANES; lane++)
    repeats |= (sim_mask)(places[lane] == places[lane - 1]) << lane;
  return ~(repeats & repeats >> 1);
}

static void check(sim_visit *v, unsigned access) {
  sim_warp *warp = v->warp;
  const sim_cluster *cluster = warp->cluster;
  const sim_stamp_layout *layout = v->layout;
  unsigned lane = __builtin_ctz(v->lanes);
  sim_agent agent = access & SIM_ASYNC ? sim_site_of(warp)->agent : SIM_BY_THREAD;
  if (agent == SIM_BY_BULK_READ && v->writes) agent = SIM_BY_BULK_WRITE;
  uint64_t thread = (uint64_t)warp->index * SIM_LANES;
  v->block = warp->block->order.first_key >> SIM_THREAD_BITS << layout->agent_shift;
  v->self = v->block + (thread << layout->thread_shift);
  if (agent == SIM_BY_MBARRIER) thread = sim_channel_of(warp, lane);
  v->first = v->block + ((uint64_t)(agent + 1) << layout->agent_shift) +
             ((uint64_t)cluster->now << layout->time_shift) + (thread << layout->thread_shift) +
             ((uint64_t)warp->op->site << SIM_STAMP_SITE_SHIFT) + (v->is_atomic ? SIM_STAMP_ATOMIC : 0);
  v->step = agent == SIM_BY_MBARRIER ? 0 : UINT64_C(1) << layout->thread_shift;
  v->cell_bits = __builtin_ctzll((uintptr_t)v->places[lane] | v->size | 1 << SIM_LARGEST_CELL_BITS);
  v->forgets_reads = !v->is_atomic && !(v->is_global && warp->op->guard);
  v->floor = v->is_global || !cluster->number
                 ? 1
                 : cluster->blocks->order.first_key >> SIM_THREAD_BITS << layout->agent_shift;
  v->settled = ((uint64_t)warp->block->order.synced_at + 1) << layout->time_shift;
  v->excused =
      v->is_atomic && !(v->is_global && cluster->launch->program->has_narrow_scopes) ? SIM_STAMP_ATOMIC : 0;
  walk(v, (progress){v->writes ? v->lanes : distinct_readers(v->places, v->lanes)});
}

static void check_within_pages(sim_warp *warp, bool is_global, char *const *places, sim_mask lanes,
                               uint64_t size, unsigned access) {
  sim_cluster *cluster = warp->cluster;
  const sim_site *site = sim_site_of(warp);
  bool writes = access & SIM_WRITE;
  // Code that reads volatile shared memory for its data, and not to wait, counts on lanes to run in step.
  bool is_atomic = (access & SIM_ATOMIC) && (is_global || writes || !site->is_volatile || site->is_tested);
  bool signals = is_atomic && site->signals && cluster->launch->program->acquires;
  if (signals && site->acquires) sim_order_acquire(warp, places, lanes, is_global);
  if (signals && site->only_orders) sim_order_finish_acquire(warp, lanes);
  sim_visit v;  // not cleared, which would take as long as the rest of a small access
  v.warp = warp, v.layout = &cluster->launch->stamps,
  v.cursor = is_global ? &cluster->global_cursor : &cluster->shared_cursor;
  v.places = places, v.size = size, v.lanes = lanes, v.stored = 0, v.page = NULL;
  v.is_global = is_global, v.writes = writes, v.is_atomic = is_atomic;
  v.is_blind = is_global && is_atomic && writes && site->signals && !site->is_store && !site->acquires;
  v.is_shared_with_threads = is_global && !cluster->launch->is_solo;
  v.common = (pl_cpu_range){UINT64_MAX, UINT64_MAX};
  check(&v, access);
  warp->order.last_meeting = 0;
  if (!signals || !writes) return;
  // The lanes of one atomic take turns, so each may have read what another released.
  if (sim_order_release(warp, places, lanes, is_global) && site->acquires && (lanes & (lanes - 1)))
    sim_order_acquire(warp, places, lanes, is_global);
}

// Only a lane that comes alone can cross a page.
void sim_check_races(sim_warp *warp, bool is_global, char *const *places, sim_mask lanes, uint64_t size,
                     unsigned access) {
  unsigned lane = __builtin_ctz(lanes);
  char *rest[SIM_LANES];
  for (uint64_t room; size > (room = SIM_PAGE_BYTES - (uintptr_t)places[lane] % SIM_PAGE_BYTES);
       size -= room) {
    check_within_pages(warp, is_global, places, lanes, room, access);
    rest[lane] = places[lane] + room, places = rest;
  }
  check_within_pages(warp, is_global, places, lanes, size, access);
}
