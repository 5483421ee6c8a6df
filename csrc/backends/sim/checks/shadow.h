// The latest accesses to each piece of memory: one write, and two reads that were not ordered. A plain write
// that an atomic has replaced takes the place of the second read.
//
// Memory is cut into pages, and a page into cells as large as the smallest access that it has seen, from 1 to
// 16 bytes. Each of a page's planes of stamps is made when it first gets one.
//
// A page of global memory is *packed* into series once its thread has opened some more, and is opened again
// when it is next touched. So the planes of a kernel that streams through memory stay few, and in the cache.
#pragma once

#include "backends/cpu/sync.h"
#include "backends/sim/checks/series.h"
#include "backends/sim/checks/state.h"

// From the top, a stamp has: the block's number, the agent plus 1, the time, the thread, the site, and these.
// It is 0 for no access.
enum { SIM_STAMP_ATOMIC = 4, SIM_STAMP_SPREAD = 3, SIM_STAMP_SITE_SHIFT = 3 };
// Where a write's twins are: other threads that stored the same bytes, in no order.
enum { SIM_ALONE, SIM_TWINS_IN_WARP, SIM_TWINS_IN_BLOCK, SIM_TWINS_IN_GRID };

// A launch gives each field as many bits as it needs, and the time all that are left.
typedef struct {
  uint8_t thread_shift, time_shift, agent_shift;
  uint32_t last_time;
} sim_stamp_layout;

// False if the grid has too many blocks.
bool sim_lay_out_stamps(sim_stamp_layout *layout, uint64_t blocks, uint32_t sites);

static inline uint32_t sim_stamp_site(const sim_stamp_layout *layout, uint64_t stamp) {
  return (uint32_t)((stamp & ((UINT64_C(1) << layout->thread_shift) - 1)) >> SIM_STAMP_SITE_SHIFT);
}
static inline uint32_t sim_stamp_time(const sim_stamp_layout *layout, uint64_t stamp) {
  return (uint32_t)(stamp >> layout->time_shift) & layout->last_time;
}
static inline sim_agent sim_stamp_agent(const sim_stamp_layout *layout, uint64_t stamp) {
  return (sim_agent)((int)(stamp >> layout->agent_shift & ((1 << SIM_AGENT_BITS) - 1)) - 1);
}
// As sim_key_of gives it.
static inline uint64_t sim_stamp_key(const sim_stamp_layout *layout, uint64_t stamp) {
  return stamp >> layout->agent_shift << SIM_THREAD_BITS |
         (stamp >> layout->thread_shift) % (1 << SIM_THREAD_BITS);
}

enum {
  SIM_PAGE_BITS = 10,
  SIM_PAGE_BYTES = 1 << SIM_PAGE_BITS,
  SIM_CHUNK_BITS = 18,
  SIM_LARGEST_CELL_BITS = 4
};
enum { SIM_CHUNK_PAGES = 1 << (SIM_CHUNK_BITS - SIM_PAGE_BITS), SIM_RECENT_CHUNKS = 256 };
enum { SIM_OPEN_PAGES = 128 };
typedef enum {
  SIM_WRITES,
  SIM_READS,
  SIM_OTHER_READS,
  SIM_PLANES,
  // Few pages have this one: another block's atomic write, which only blind updates have followed.
  SIM_UNSEEN_WRITES = SIM_PLANES,
  SIM_ALL_PLANES
} sim_plane;

typedef struct {
  uint64_t *planes[SIM_ALL_PLANES];
  sim_series *packed;      // instead of the planes
  uint16_t series_count;   // of those
  _Atomic bool is_locked;  // while several threads work on the launch
  bool is_open;
  uint8_t fineness;  // how often its cells have been halved
  uint8_t packings;
} sim_page;

typedef struct {
  uint64_t number;
  sim_page pages[SIM_CHUNK_PAGES];
} sim_chunk;

// All zeros is empty.
typedef struct {
  pl_mutex lock;  // guards these, and no page
  void *chunks;   // a tree
  struct sim_slab *slabs;
} sim_shadow;

// One thread's way into a shadow. All zeros but the first member is a start.
typedef struct {
  sim_shadow *shadow;
  sim_chunk *recent[SIM_RECENT_CHUNKS];
  char *room;  // in a slab
  size_t room_bytes;
  void *spare_planes[SIM_LARGEST_CELL_BITS + 1];  // lists, by the cells' size
  sim_page *to_pack[SIM_OPEN_PAGES];              // a ring
  size_t opened;
} sim_shadow_cursor;

static inline unsigned sim_cell_bits(const sim_page *page) { return SIM_LARGEST_CELL_BITS - page->fineness; }

static inline bool sim_try_lock_page(sim_page *page) {
  return !atomic_exchange_explicit(&page->is_locked, true, memory_order_acquire);
}

// These four give NULL or false if there is no memory.
PL_NOINLINE sim_chunk *sim_find_chunk(sim_shadow_cursor *cursor, uint64_t number);
PL_NOINLINE bool sim_open_page(sim_shadow_cursor *cursor, sim_page *page, bool will_pack);
PL_NOINLINE uint64_t *sim_make_plane(sim_shadow_cursor *cursor, sim_page *page, sim_plane plane);
PL_NOINLINE bool sim_split_cells(sim_shadow_cursor *cursor, sim_page *page, unsigned cell_bits);

// Packs those that the cursor has opened.
void sim_pack_pages(sim_shadow_cursor *cursor);

// Both go in rising order. `found` has room for a series for each cell.
size_t sim_list_series(const sim_page *page, sim_plane plane, sim_series *found);
void sim_each_page(const sim_shadow *shadow, void (*visit)(void *, uint64_t address, const sim_page *page),
                   void *context);
void sim_shadow_clear(sim_shadow *shadow);
