// A list of runs of bytes, and who touched them. The longer it gets, the less it says of who, but it never
// holds a byte that was not touched.
#pragma once

#include "backends/sim/checks/shadow.h"

enum { SIM_MOST_EXACT_RUNS = 1 << 15, SIM_MOST_UNMIXED_RUNS = 3 << 14, SIM_MOST_RUNS = 1 << 17 };

typedef struct {
  uint64_t start, size;
  uint64_t stamp, step;  // of its first cell, and what each further cell adds; 0 for a copy or a fill
  uint8_t cell_bits;
  bool is_blurred;  // past a limit, runs of one site are joined whatever their threads
  bool is_mixed;    // and past another, plain accesses whatever their sites
  uint64_t *mask;   // if it was joined over gaps, a bit for each byte of its one page
} sim_run;

// All zeros is empty.
typedef struct {
  sim_run *items;
  uint32_t count, capacity, masks;
} sim_runs;

// False if the list is full, or there is no memory. `site_bits` are those of a stamp below its thread.
bool sim_runs_add(sim_runs *runs, const sim_run *run, uint64_t site_bits);
// Joins all that a full list would.
void sim_runs_blur(sim_runs *runs, uint64_t site_bits);
size_t sim_runs_bytes(const sim_runs *runs);
void sim_runs_free(sim_runs *runs);

// The first byte that is in both, or 0.
uint64_t sim_common_byte(const sim_run *a, const sim_run *b);
