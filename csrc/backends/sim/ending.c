#include "backends/sim/ending.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "backends/cpu/stream.h"
#include "backends/sim/backend.h"
#include "backends/sim/findings.h"
#include "backends/sim/queue.h"

enum { PATIENCE_SECONDS = 5 };

// The status is not yet known when the report is printed, and a failure's own must stay.
static void fail_exit(int status, void *unused) {
  if (status) return;
  (void)fflush(NULL);
  _exit(EXIT_FAILURE);
}

void pl_sim_finish(void) {
  if (!pl_sim_is_open()) return;
  const uint64_t patience_ns = PATIENCE_SECONDS * UINT64_C(1000000000), start_ns = pl_now_ns();
  pl_cpu_streams_settle(patience_ns);
  pl_error stop;
  if (pl_now_ns() - start_ns >= patience_ns && pl_sim_interrupt(&stop)) {
    (void)fprintf(stderr,
                  "pylaunch: kernels still ran on sim %d s after the program's end, and were not checked to "
                  "theirs:\n%s\n",
                  PATIENCE_SECONDS, stop.message);
  }
  if (!sim_has_found_bugs() || !pl_sim_take_fault(NULL)) return;
  char *report = pl_sim_take_report(pl_last_error());
  (void)fprintf(stderr, "pylaunch: the program ended without waiting for sim, which found this:\n%s\n",
                report ? report : pl_last_error()->message);
  free(report);
  (void)on_exit(fail_exit, NULL);
}
