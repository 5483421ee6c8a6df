// A module's code and variables, and one kernel of it decoded with all that it may call. Neither ever
// changes.
#pragma once

#include "backends/sim/op.h"
#include "ptx/origins.h"

// Addresses in global and constant memory are the process's own. The other spaces lie in windows of the
// generic space, where no process has memory; so do functions.
#define SIM_WINDOW(n) (UINT64_C(0x0100000000000000) + ((uint64_t)(n) << 32))
#define SIM_SHARED_WINDOW SIM_WINDOW(1)
#define SIM_LOCAL_WINDOW SIM_WINDOW(2)
#define SIM_FUNCTION_WINDOW SIM_WINDOW(3)

enum {
  SIM_LOCAL_START = 1 << 12,
  // A kernel's parameters are a part of the local window, above any stack. As on Hopper, the first is 0x210
  // bytes past an aligned address, which decides where an aligned struct goes.
  SIM_PARAM_START = (1 << 30) + 0x210,
  SIM_MAX_LOCAL_BYTES = 512 << 10,
  SIM_ROW_BYTES = SIM_LANES * sizeof(uint64_t),  // of the widest row
  SIM_MAX_SPECIALS = 96,
};

typedef struct {
  ptx_module *ptx;
  uint64_t *addresses;  // of global and constant variables, by index; 0 for one that is not defined
  uint64_t covered;     // see coverage.c
} sim_module;

typedef uint64_t sim_system_call(sim_warp *warp, unsigned lane, const uint64_t *arguments);

typedef struct {
  const ptx_function *function;
  sim_system_call *system_call;  // in place of all that follows
  const sim_op *entry;
  uint32_t op_count;
  uint32_t frame_bytes,
      zeroed_bytes;  // of registers; those that could be read before they are written come first
  uint32_t local_bytes, local_alignment;
  sim_operand local_base;  // the register with the address of its local memory
  sim_operand *params, *results;
} sim_routine;

// What an address was computed from, and so must stay within.
typedef struct {
  uint64_t origins;     // a bit for each of its function's
  ptx_space space;      // PTX_GLOBAL, PTX_SHARED or PTX_LOCAL; 0 if it may point anywhere
  uint32_t start, end;  // shared addresses, or offsets in the frame
} sim_limit;

typedef enum { SIM_SCOPE_GRID, SIM_SCOPE_CLUSTER, SIM_SCOPE_BLOCK } sim_scope;

// What the checks know of an op that touches memory.
typedef struct {
  const sim_op *op;
  const ptx_origins *origins;
  sim_limit limits[2];  // by whether it writes
  int8_t agent;         // sim_agent, of its asynchronous accesses
  uint8_t scope;        // sim_scope
  bool is_store;        // a plain `st`, whose values are in registers
  bool is_load;         // an `ld`
  bool signals, is_volatile, releases;
  bool acquires, is_tested;  // what it reads is used at all, and in a comparison
  bool needs_fence;          // to acquire, since its order is spelled out and is less
  bool only_orders;          // an acquire whose result is dropped, which serves as that fence
} sim_site;

typedef struct sim_program {
  const sim_module *module;
  const sim_routine *kernel;
  sim_routine **routines;  // by function index; NULL for one that it cannot reach
  char *constants;
  uint8_t specials[SIM_MAX_SPECIALS];  // what each row of the special bank holds
  uint32_t special_count;
  uint32_t *offsets;  // by variable index: a shared address, or an offset in the parameters or in a frame
  uint32_t param_bytes;
  uint32_t static_shared_end, dynamic_shared_start;  // addresses
  bool uses_reserved_shared;                         // below SIM_SHARED_START
  uint32_t stack_bytes;                              // for each thread
  uint32_t flags;                                    // of all its ops together
  uint32_t op_count, site_count;
  const sim_site *sites;  // the first stands for none
  bool acquires, has_narrow_scopes, calls_system;
  PTX_ARRAY(const ptx_variable *) shared_variables;
  _Atomic(char *) *labels;  // for reports, of each 8 bytes of the parameters; they are set later, and once
  ptx_arena arena;
} sim_program;

enum { SIM_FUNCTION_SPACING = 16 };

static inline uint64_t sim_function_address(const ptx_function *function) {
  return SIM_FUNCTION_WINDOW + (uint64_t)function->index * SIM_FUNCTION_SPACING;
}

// What a call takes of the stack: as on a GPU, the registers count too.
static inline uint32_t sim_call_bytes(const sim_routine *routine) {
  return routine->local_bytes + routine->local_alignment + routine->zeroed_bytes / SIM_LANES;
}

static inline uint64_t sim_align(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) & -alignment;
}
