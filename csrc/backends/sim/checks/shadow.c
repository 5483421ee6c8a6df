#include "backends/sim/checks/shadow.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

// Fresh pages from the system cost more than the checks themselves, so some slabs are kept for later
// launches.
enum { SLAB_BYTES = 256 << 10, MOST_SPARE_SLABS = 128, LEAST_TIME_BITS = 8 };
// A page that is scattered, or is opened again and again for a few cells, would cost more time than it saves.
enum { LEAST_CELLS_PER_SERIES = 8, CELLS_PER_PACKING = 64 };
enum { CACHE_LINE = 64 };

typedef struct sim_slab {
  struct sim_slab *next;
  _Alignas(CACHE_LINE) char room[];
} sim_slab;

// Guarded by the state lock.
static sim_slab *spare_slabs;
static size_t spare_count;

static int bits_for(uint64_t count) { return count > 1 ? 64 - __builtin_clzll(count - 1) : 0; }

bool sim_lay_out_stamps(sim_stamp_layout *layout, uint64_t blocks, uint32_t sites) {
  int thread_shift = SIM_STAMP_SITE_SHIFT + bits_for(sites), time_shift = thread_shift + SIM_THREAD_BITS;
  int time_bits = 64 - bits_for(blocks + 1) - SIM_AGENT_BITS - time_shift;
  if (time_bits < LEAST_TIME_BITS) return false;
  if (time_bits > 32) time_bits = 32;
  *layout = (sim_stamp_layout){(uint8_t)thread_shift, (uint8_t)time_shift, (uint8_t)(time_shift + time_bits),
                               UINT32_MAX >> (32 - time_bits)};
  return true;
}

static sim_slab *take_slab(void) {
  pl_cpu_lock(&pl_cpu_state_lock);
  sim_slab *slab = spare_slabs;
  if (slab) spare_slabs = slab->next, spare_count--;
  pl_unlock(&pl_cpu_state_lock);
  return slab ? slab : aligned_alloc(_Alignof(sim_slab), sizeof *slab + SLAB_BYTES);
}

static void give_back_slab(sim_slab *slab) {
  pl_cpu_lock(&pl_cpu_state_lock);
  bool is_kept = spare_count < MOST_SPARE_SLABS;
  if (is_kept) slab->next = spare_slabs, spare_slabs = slab, spare_count++;
  pl_unlock(&pl_cpu_state_lock);
  if (!is_kept) free(slab);
}

static void *allocate(sim_shadow_cursor *cursor, size_t size) {
  if (cursor->room_bytes < size) {
    sim_slab *slab = take_slab();
    if (!slab) return NULL;
    pl_cpu_lock(&cursor->shadow->lock);
    slab->next = cursor->shadow->slabs;
    cursor->shadow->slabs = slab;
    pl_unlock(&cursor->shadow->lock);
    cursor->room = slab->room, cursor->room_bytes = SLAB_BYTES;
  }
  cursor->room += size, cursor->room_bytes -= size;
  return cursor->room - size;
}

static int compare_chunks(const void *left, const void *right) {
  uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
  return (a > b) - (a < b);
}

sim_chunk *sim_find_chunk(sim_shadow_cursor *cursor, uint64_t number) {
  sim_shadow *shadow = cursor->shadow;
  pl_cpu_lock(&shadow->lock);
  sim_chunk **found = (sim_chunk **)tfind(&number, &shadow->chunks, compare_chunks);
  sim_chunk *chunk = found ? *found : calloc(1, sizeof *chunk);
  if (chunk && !found) {
    chunk->number = number;
    if (!tsearch(chunk, &shadow->chunks, compare_chunks)) free(chunk), chunk = NULL;
  }
  pl_unlock(&shadow->lock);
  return cursor->recent[number % SIM_RECENT_CHUNKS] = chunk;
}

static size_t cells_in(const sim_page *page) { return SIM_PAGE_BYTES >> sim_cell_bits(page); }

// The gap keeps one cell's stamps from all falling into one set of the cache.
static uint64_t *take_plane(sim_shadow_cursor *cursor, unsigned cell_bits) {
  size_t size = (SIM_PAGE_BYTES >> cell_bits) * sizeof(uint64_t);
  void *plane = cursor->spare_planes[cell_bits];
  if (plane) {
    memcpy((void *)&cursor->spare_planes[cell_bits], plane, sizeof plane);
  } else if (!(plane = allocate(cursor, size + CACHE_LINE))) {
    return NULL;
  }
  return memset(plane, 0, size);
}

static void give_back_planes(sim_shadow_cursor *cursor, sim_page *page) {
  void **spare = &cursor->spare_planes[sim_cell_bits(page)];
  for (int plane = 0; plane < SIM_ALL_PLANES; plane++) {
    if (!page->planes[plane]) continue;
    *spare = memcpy(page->planes[plane], (void *)spare, sizeof *spare);
    page->planes[plane] = NULL;
  }
}

uint64_t *sim_make_plane(sim_shadow_cursor *cursor, sim_page *page, sim_plane plane) {
  return page->planes[plane] = take_plane(cursor, sim_cell_bits(page));
}

bool sim_split_cells(sim_shadow_cursor *cursor, sim_page *page, unsigned cell_bits) {
  uint64_t *planes[SIM_ALL_PLANES] = {0};
  for (int plane = 0; plane < SIM_ALL_PLANES; plane++) {
    if (!page->planes[plane]) continue;
    if (!(planes[plane] = take_plane(cursor, cell_bits))) return false;
    for (unsigned i = 0; i < (unsigned)SIM_PAGE_BYTES >> cell_bits; i++)
      planes[plane][i] = page->planes[plane][i >> (sim_cell_bits(page) - cell_bits)];
  }
  give_back_planes(cursor, page);
  memcpy((void *)page->planes, (void *)planes, sizeof planes);
  page->fineness = (uint8_t)(SIM_LARGEST_CELL_BITS - cell_bits);
  return true;
}

static void pack(sim_shadow_cursor *cursor, sim_page *page) {
  sim_series series[SIM_ALL_PLANES * SIM_PAGE_BYTES / LEAST_CELLS_PER_SERIES], *end = series;
  size_t cells = cells_in(page), most_filled = 0;
  for (int plane = 0; plane < SIM_ALL_PLANES; plane++) {
    if (!page->planes[plane]) continue;
    size_t count = sim_find_few_series(page->planes[plane], cells, end, cells / LEAST_CELLS_PER_SERIES);
    if (count == SIZE_MAX) return;
    size_t filled = 0;
    for (; count--; end++) end->plane = (uint8_t)plane, filled += end->count;
    if (filled > most_filled) most_filled = filled;
  }
  size_t size = (size_t)(end - series) * sizeof *series;
  if (!size || most_filled < (size_t)page->packings * CELLS_PER_PACKING || !(page->packed = malloc(size)))
    return;
  memcpy(page->packed, series, size);
  page->series_count = (uint16_t)(end - series), page->packings++, page->is_open = false;
  give_back_planes(cursor, page);
}

// A page that is not packed at its turn stays open for good.
static void pack_in_ring(sim_shadow_cursor *cursor, size_t place) {
  sim_page *page = cursor->to_pack[place];
  cursor->to_pack[place] = NULL;
  if (!page || !sim_try_lock_page(page)) return;
  pack(cursor, page);
  pl_store(page->is_locked, false);
}

void sim_pack_pages(sim_shadow_cursor *cursor) {
  for (size_t place = 0; place < SIM_OPEN_PAGES; place++) pack_in_ring(cursor, place);
}

bool sim_open_page(sim_shadow_cursor *cursor, sim_page *page, bool will_pack) {
  size_t place = cursor->opened++ % SIM_OPEN_PAGES;
  pack_in_ring(cursor, place);
  for (size_t i = 0; i < page->series_count; i++) {
    const sim_series *series = &page->packed[i];
    if (!page->planes[series->plane] && !sim_make_plane(cursor, page, series->plane)) {
      give_back_planes(cursor, page);
      return false;
    }
    sim_write_series(series, page->planes[series->plane]);
  }
  free(page->packed);
  page->packed = NULL, page->series_count = 0, page->is_open = true;
  if (will_pack) cursor->to_pack[place] = page;
  return true;
}

size_t sim_list_series(const sim_page *page, sim_plane plane, sim_series *found) {
  if (page->planes[plane]) return sim_find_series(page->planes[plane], cells_in(page), 1, found, SIZE_MAX);
  size_t count = 0;
  for (size_t i = 0; i < page->series_count; i++) {
    if (page->packed[i].plane == plane) found[count++] = page->packed[i];
  }
  if (!count || found->stride == 1) return count;
  uint64_t stamps[SIM_PAGE_BYTES] = {0};
  while (count) sim_write_series(&found[--count], stamps);
  return sim_find_series(stamps, cells_in(page), 1, found, SIZE_MAX);
}

// twalk passes no context.
static _Thread_local struct {
  void (*visit)(void *, uint64_t, const sim_page *);
  void *context;
} walk;

static void visit_chunk(const void *node, VISIT which, int depth) {
  const sim_chunk *chunk = *(const sim_chunk *const *)node;
  for (uint64_t i = 0; (which == postorder || which == leaf) && i < SIM_CHUNK_PAGES; i++) {
    const sim_page *page = &chunk->pages[i];
    if (page->is_open || page->packed)
      walk.visit(walk.context, (chunk->number << SIM_CHUNK_BITS) + i * SIM_PAGE_BYTES, page);
  }
}

void sim_each_page(const sim_shadow *shadow, void (*visit)(void *, uint64_t address, const sim_page *page),
                   void *context) {
  walk.visit = visit, walk.context = context;
  twalk(shadow->chunks, visit_chunk);
}

static void free_chunk(void *chunk) {
  for (size_t i = 0; i < SIM_CHUNK_PAGES; i++) free(((sim_chunk *)chunk)->pages[i].packed);
  free(chunk);
}

void sim_shadow_clear(sim_shadow *shadow) {
  tdestroy(shadow->chunks, free_chunk);
  for (sim_slab *slab = shadow->slabs, *next; slab; slab = next) {
    next = slab->next;
    give_back_slab(slab);
  }
  *shadow = (sim_shadow){0};
}
