#include "backends/sim/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cpu/sync.h"
#include "backends/sim/fault.h"

enum { MOST_SHOWN = 20, MOST_KEPT = 1000, LONGEST_TEXT = 4096 };

// Changed under the state lock. An error's status is PL_OK while there is none.
static struct {
  _Atomic bool is_pending;
  pl_error fault, stop;
  sim_finding *findings;
  uint64_t batches;
  unsigned listeners;
} kept;

static _Thread_local char *report;

static bool comes_before(const sim_finding *a, const sim_finding *b) {
  if (a->check != b->check) return a->check < b->check;
  return a->cluster != b->cluster ? a->cluster < b->cluster : a->step < b->step;
}

static void insert(sim_finding **list, sim_finding *added) {
  size_t count = 0;
  sim_finding **link = list;
  for (; *link && (*link)->key != added->key; count++) link = &(*link)->next;
  sim_finding *same = *link;
  if (same ? !comes_before(added, same) : count >= MOST_KEPT) {
    free(added);
    return;
  }
  if (same) *link = same->next;
  free(same);
  for (link = list; *link && !comes_before(added, *link);) link = &(*link)->next;
  added->next = *link;
  *link = added;
}

void sim_findings_add(sim_finding **list, sim_finding head, const char *format, ...) {
  char text[LONGEST_TEXT];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  size_t size = strlen(text) + 1;
  sim_finding *added = malloc(sizeof *added + size);
  if (!added) return;
  *added = head;
  added->text = memcpy(added + 1, text, size);
  insert(list, added);
}

void sim_findings_keep(sim_finding *list, uint64_t last_cluster) {
  if (!list) return;
  pl_cpu_lock(&pl_cpu_state_lock);
  uint64_t batch = ++kept.batches, step = 0;
  for (sim_finding *each = list, *next; each; each = next) {
    next = each->next;
    if (each->cluster > last_cluster) {
      free(each);
      continue;
    }
    each->cluster = batch, each->step = step++;
    insert(&kept.findings, each);
    kept.is_pending = true;
  }
  pl_unlock(&pl_cpu_state_lock);
}

static void keep(bool is_stop) {
  pl_cpu_lock(&pl_cpu_state_lock);
  pl_error *error = is_stop && kept.listeners ? &kept.stop : &kept.fault;
  if (!error->status) *error = *pl_last_error();
  if (kept.fault.status) kept.is_pending = true;
  pl_unlock(&pl_cpu_state_lock);
}

void sim_keep_fault(void) { keep(false); }
void sim_keep_stop(void) { keep(true); }

void sim_listen_for_stops(void) {
  pl_cpu_lock(&pl_cpu_state_lock);
  kept.listeners++;
  pl_unlock(&pl_cpu_state_lock);
}

bool sim_take_stop(pl_error *stop) {
  pl_cpu_lock(&pl_cpu_state_lock);
  kept.listeners--;
  *stop = kept.stop;
  kept.stop.status = PL_OK;
  pl_unlock(&pl_cpu_state_lock);
  return stop->status;
}

// Frees the findings. NULL if there is no memory.
static char *write_report(const pl_error *fault, sim_finding *findings) {
  char *text = NULL;
  size_t size, count = 0;
  FILE *out = open_memstream(&text, &size);
  if (out && fault->status) (void)fputs(fault->message, out);
  for (sim_finding *each = findings, *next; each; each = next) {
    next = each->next;
    if (out && count++ < MOST_SHOWN) (void)fprintf(out, "%s%s", ftell(out) ? "\n\n" : "", each->text);
    free(each);
  }
  if (count > MOST_SHOWN) (void)fprintf(out, "\n\nand at %zu more places", count - MOST_SHOWN);
  if (out) (void)fclose(out);
  return text;
}

bool sim_has_found_bugs(void) {
  pl_cpu_lock(&pl_cpu_state_lock);
  bool has_any = kept.findings || (kept.fault.status && kept.fault.code != SIM_STOPPED);
  pl_unlock(&pl_cpu_state_lock);
  return has_any;
}

pl_status pl_sim_take_fault(pl_device *device) {
  if (PL_LIKELY(!pl_load(kept.is_pending))) return PL_OK;
  pl_cpu_lock(&pl_cpu_state_lock);
  pl_error error = kept.fault;
  sim_finding *findings = kept.findings;
  kept.fault.status = PL_OK, kept.findings = NULL, kept.is_pending = false;
  pl_unlock(&pl_cpu_state_lock);
  if (!findings) return error.status ? pl_fail_again(&error) : PL_OK;
  bool is_address = findings->check == SIM_CHECK_BOUNDS;
  free(report);
  report = write_report(&error, findings);
  if (!report) return pl_fail_malloc();
  if (!error.status) {
    return is_address ? pl_fail_device(700, "CUDA_ERROR_ILLEGAL_ADDRESS", false, "%s", report)
                      : pl_fail_device(719, "CUDA_ERROR_LAUNCH_FAILED", false, "%s", report);
  }
  (void)snprintf(error.message, sizeof error.message, "%s", report);
  return pl_fail_again(&error);
}

char *pl_sim_take_report(const pl_error *error) {
  char *taken = report;
  report = NULL;
  if (taken && strncmp(taken, error->message, sizeof error->message - 1) == 0) return taken;
  free(taken);
  return NULL;
}

void sim_findings_forget(void) { kept = (__typeof__(kept)){0}; }
