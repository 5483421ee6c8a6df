// The runs of bytes that a kernel, a copy or a fill has read and written, and who did. It outlives the
// kernel.
#pragma once

#include "backends/cpu/order.h"
#include "backends/sim/checks/runs.h"
#include "backends/sim/report.h"

typedef struct {
  char *place;
  bool acquires;
} sim_footprint_site;

typedef struct {
  pl_list link;
  pl_cpu_position position;  // with no clocks
  uint64_t observed_at;      // the latest serial when the host was first known to have waited for it, or 0
  char name[164];
  sim_runs runs[2];  // by whether they were written, in rising order
  bool is_blurred;
  sim_shape shape;
  sim_stamp_layout stamps;
  sim_footprint_site *sites;
  uint32_t site_count;
} sim_footprint;

// NULL if there is no memory. Past a limit, further runs are left out.
sim_footprint *sim_footprint_of_launch(const sim_launch *launch);
sim_footprint *sim_footprint_of_move(const pl_move *move);
// Gives up who touched what, to save memory.
void sim_footprint_blur(sim_footprint *footprint);
size_t sim_footprint_bytes(const sim_footprint *footprint);
void sim_footprint_free(sim_footprint *footprint);
