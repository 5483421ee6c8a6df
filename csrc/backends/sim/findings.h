// What the checks have found, and faults, until somebody waits. Each place is reported once in each error.
#pragma once

#include "backends/sim/settings.h"

typedef struct sim_finding {
  struct sim_finding *next;
  sim_check check;
  uint64_t key;            // the same for the same kind of finding at the same places
  uint64_t cluster, step;  // of several with one key, the earliest is kept
  const char *text;        // it follows
} sim_finding;

// Formats the text. A list is kept in the order of a report. The caller locks.
PL_PRINTF(3) void sim_findings_add(sim_finding **list, sim_finding head, const char *format, ...);
// Moves those of clusters up to `last_cluster` to the device's, and frees the rest.
void sim_findings_keep(sim_finding *list, uint64_t last_cluster);
// Keeps the thread's last error, unless there is an earlier one.
void sim_keep_fault(void);

// Findings or a fault. A kernel that was stopped is neither.
bool sim_has_found_bugs(void);
pl_status pl_sim_take_fault(pl_device *device);
// The text of an error that the function above gave this thread, which may be longer than the error can hold;
// else NULL. The caller frees it.
char *pl_sim_take_report(const pl_error *error);
// In a forked child, where all that was found is the parent's.
void sim_findings_forget(void);

// For a kernel that Ctrl-C stopped. While somebody is listening this is no fault, and the function below
// takes the first such error's text. False if there was none.
void sim_keep_stop(void);
void sim_listen_for_stops(void);
bool sim_take_stop(pl_error *stop);
