// The runs of bytes that a kernel, a copy or a fill has read and written, and who did. It outlives the
// kernel.
#pragma once

#include "backends/cpu/order.h"
#include "backends/sim/report.h"

typedef struct {
  uint64_t start, size;
  uint64_t stamp, step;  // of its first cell, and what each further cell adds; 0 for a copy or a fill
  uint8_t cell_bits;
  bool is_blurred;  // past a limit, runs of one site are joined whatever their threads
  bool is_mixed;    // and past another, plain accesses whatever their sites
} sim_run;

// In rising order.
typedef struct {
  sim_run *items;
  uint32_t count, capacity;
} sim_runs;

typedef struct {
  char *place;
  bool acquires;
} sim_footprint_site;

typedef struct {
  pl_list link;
  pl_cpu_position position;  // with no clocks
  uint64_t observed_at;      // the latest serial when the host was first known to have waited for it, or 0
  char name[164];
  sim_runs runs[2];  // by whether they were written
  sim_shape shape;
  sim_stamp_layout stamps;
  sim_footprint_site *sites;
  uint32_t site_count;
} sim_footprint;

// NULL if there is no memory. Past a limit, further runs are left out.
sim_footprint *sim_footprint_of_launch(const sim_launch *launch);
sim_footprint *sim_footprint_of_move(const pl_move *move);
void sim_footprint_free(sim_footprint *footprint);
