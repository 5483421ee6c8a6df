#include "backends/sim/run/grid.h"

#include <fenv.h>
#include <stdlib.h>
#include <unistd.h>

#include "backends/cpu/parallel.h"
#include "backends/sim/checks/ordering.h"
#include "backends/sim/checks/streams.h"
#include "backends/sim/run/cluster.h"
#include "backends/sim/turns.h"

enum { ROUNDS_BEFORE_NAP = 64, NAP_US = 50, SOLO_STEPS = 1 << 16 };

static void park(sim_launch *launch, sim_cluster *cluster) {
  cluster->next_parked = NULL;
  *(launch->parked_count++ ? &launch->last_parked->next_parked : &launch->first_parked) = cluster;
  launch->last_parked = cluster;
}

// Until fewer than `limit` are left. After a failure they may wait in vain, so they are dropped.
static void run_parked(sim_launch *launch, uint32_t limit) {
  for (uint64_t idle = 0; launch->parked_count >= limit;) {
    sim_cluster *cluster = launch->first_parked;
    launch->first_parked = cluster->next_parked;
    launch->parked_count--;
    uint64_t writes = cluster->writes;
    if (pl_load(launch->first_failed) != UINT64_MAX || sim_cluster_run(cluster) != SIM_STALLED) {
      sim_cluster_free(cluster);
      continue;
    }
    park(launch, cluster);
    idle = cluster->writes == writes ? idle + 1 : 0;
    if (idle > (uint64_t)ROUNDS_BEFORE_NAP * launch->parked_count) usleep(NAP_US);  // they wait for the host
  }
}

static bool start_next(sim_launch *launch, sim_worker *worker) {
  if (worker->next >= worker->end || worker->next >= pl_load(launch->first_failed)) {
    if (!(worker->end = sim_claim(launch, worker))) return false;
    worker->next = worker->lowest;
  }
  if (!worker->cluster && !(worker->cluster = sim_cluster_create(launch))) {
    pl_fail(PL_NO_MEMORY, "%.200s: the process has no memory for another block's registers", launch->name);
    sim_record_failure(launch, worker->next);
    return sim_claim(launch, worker);  // which is then 0
  }
  worker->cluster->worker = worker;
  sim_cluster_start(worker->cluster, worker->next++);
  return true;
}

static void spend_solo_steps(sim_launch *launch, uint64_t steps) {
  if (launch->is_solo && launch->solo_steps != UINT64_MAX)
    launch->solo_steps -= steps < launch->solo_steps ? steps : launch->solo_steps;
}

static void run_clusters(sim_launch *launch, sim_worker *worker) {
  fesetenv(FE_DFL_ENV);  // a thread inherits whatever a library has set, such as flushing to zero
  if (!worker->is_paused) sim_worker_join(launch, worker);
  while (worker->is_paused || start_next(launch, worker)) {
    sim_cluster *cluster = worker->cluster;
    sim_outcome outcome = sim_cluster_run(cluster);
    if ((worker->is_paused = outcome == SIM_PAUSED)) return;
    if (outcome == SIM_ENDED) {
      spend_solo_steps(launch, cluster->steps);
      continue;
    }
    worker->cluster = NULL;
    if (outcome == SIM_FAILED) {
      sim_cluster_free(cluster);
      continue;
    }
    if (launch->is_solo)
      launch->solo_steps = UINT64_MAX;  // clusters that wait for each other run by turns anyway
    park(launch, cluster);
    run_parked(launch, launch->resident_blocks / launch->cluster_blocks);
  }
  // One thread surveys all pages in the end, and packed ones take it less time.
  if (worker->cluster && !launch->is_solo) sim_pack_pages(&worker->cluster->global_cursor);
  sim_cluster_free(worker->cluster);
}

static bool work(void *context, uint64_t index, uint64_t count) {
  sim_launch *launch = context;
  run_clusters(launch, &launch->workers[index]);
  return true;
}

static void choose_checks(sim_launch *launch) {
  launch->checks = launch->settings->checks;
  if (!sim_lay_out_stamps(&launch->stamps, launch->cluster_count * launch->cluster_blocks,
                          launch->program->site_count))
    launch->checks &= ~SIM_CHECK_RACES;
}

static void conclude(sim_launch *launch) {
  sim_findings_keep(launch->findings, launch->first_failed);
  if ((launch->checks & SIM_CHECK_RACES) && launch->first_failed == UINT64_MAX)
    sim_check_launch_against_streams(launch);
  sim_shadow_clear(&launch->shadow);
  sim_signals_clear(&launch->signals);
  sim_regions_unpin(&launch->pins);
  free(launch->workers);
}

pl_status sim_run_grid(sim_launch *launch, unsigned processors) {
  const uint32_t *grid = launch->shape.grid, *block = launch->shape.block, *cluster = launch->shape.cluster;
  launch->cluster_blocks = cluster[0] * cluster[1] * cluster[2];
  launch->block_warps = (block[0] * block[1] * block[2] + SIM_LANES - 1) / SIM_LANES;
  launch->cluster_count = (uint64_t)grid[0] * grid[1] * grid[2] / launch->cluster_blocks;
  launch->first_failed = UINT64_MAX;
  launch->worker_count = launch->cluster_count < processors ? (uint32_t)launch->cluster_count : processors;
  launch->workers = malloc(launch->worker_count * sizeof *launch->workers);
  if (!launch->workers) return pl_fail_malloc();
  for (uint32_t i = 0; i < launch->worker_count; i++) {
    launch->workers[i] = (sim_worker){.lowest = UINT64_MAX, .turn_came = PTHREAD_COND_INITIALIZER};
  }
  launch->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  choose_checks(launch);
  launch->is_solo = true;
  launch->solo_steps = launch->worker_count > 1 ? SOLO_STEPS : UINT64_MAX;
  run_clusters(launch, launch->workers);
  if (launch->workers->is_paused) {
    launch->is_solo = false;
    pl_cpu_parallel_for(launch->worker_count, 1, work, launch);
  }
  run_parked(launch, 1);
  conclude(launch);
  return launch->first_failed == UINT64_MAX ? PL_OK : pl_fail_again(&launch->error);
}
