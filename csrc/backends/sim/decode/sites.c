#include "backends/sim/decode/sites.h"

#include <string.h>

#include "backends/sim/checks/state.h"
#include "backends/sim/decode/rules.h"

enum { READ = 1, TESTED = 2 };  // what becomes of a register's value

static void mark(uint8_t *uses, const ptx_operand *operands, uint32_t count, uint8_t use) {
  for (const ptx_operand *operand = operands; operand < operands + count; operand++) {
    if (operand->kind == PTX_REGISTER) uses[operand->index] |= use;
    if (operand->kind == PTX_LIST) mark(uses, operand->items, operand->index, use);
  }
}

static uint8_t use_of(const uint8_t *uses, const ptx_operand *result) {
  uint8_t use = result->kind == PTX_REGISTER && !result->bracketed ? uses[result->index] : 0;
  for (uint32_t i = 0; result->kind == PTX_LIST && i < result->index; i++)
    use |= use_of(uses, &result->items[i]);
  return use;
}

// Backwards, so that a test is known by the time that its operands' sources are met.
static const uint8_t *find_uses(sim_decoder *decoder) {
  const ptx_function *function = decoder->function;
  uint8_t *uses = ptx_allocate(&decoder->scratch, function->register_count + 1);
  for (uint32_t i = function->instructions.count; i--;) {
    const ptx_instruction *instruction = &function->instructions.items[i];
    if (!instruction->operand_count) continue;
    const ptx_operand *first = instruction->operands;
    bool tests = sim_starts_with(instruction->opcode, "setp") ||
                 ((use_of(uses, first) & TESTED) && !sim_starts_with(instruction->opcode, "ld atom"));
    mark(uses, first + !first->bracketed, instruction->operand_count - !first->bracketed,
         tests ? READ | TESTED : READ);
  }
  return uses;
}

static sim_agent agent_of(const char *opcode) {
  if (strstr(opcode, "mbarrier::")) return SIM_BY_MBARRIER;
  if (sim_has_modifier(opcode, ".bulk_group")) return SIM_BY_BULK_READ;
  return sim_starts_with(opcode, "wgmma") ? SIM_BY_WGMMA : SIM_BY_COPY;
}

static void describe_order(sim_site *site, const uint8_t *uses) {
  const ptx_instruction *instruction = site->op->source;
  const char *opcode = instruction->opcode;
  site->agent = (int8_t)agent_of(opcode);
  if (!sim_starts_with(opcode, "ld st atom red") || sim_has_modifier(opcode, ".async")) return;
  site->is_store = sim_starts_with(opcode, "st");
  site->is_load = sim_starts_with(opcode, "ld");
  site->is_volatile = sim_has_modifier(opcode, ".volatile");
  site->releases = sim_has_modifier(opcode, ".release") || sim_has_modifier(opcode, ".acq_rel");
  site->signals = site->is_volatile || site->releases || sim_starts_with(opcode, "atom red") ||
                  sim_has_modifier(opcode, ".relaxed") || sim_has_modifier(opcode, ".acquire");
  uint8_t use = use_of(uses, instruction->operands);
  site->acquires = site->signals && use, site->is_tested = use & TESTED;
  site->needs_fence = sim_has_modifier(opcode, ".relaxed") || sim_has_modifier(opcode, ".release");
  site->only_orders = !use && (sim_has_modifier(opcode, ".acquire") || sim_has_modifier(opcode, ".acq_rel"));
  site->scope = sim_has_modifier(opcode, ".cta")       ? SIM_SCOPE_BLOCK
                : sim_has_modifier(opcode, ".cluster") ? SIM_SCOPE_CLUSTER
                                                       : SIM_SCOPE_GRID;
}

// Variables in shared or local memory give the range from the first of them to the last.
static sim_limit limit_of(const sim_program *program, const ptx_origins *origins,
                          const ptx_operand *address) {
  sim_limit limit = {.origins = ptx_origins_of(origins, address), .start = UINT32_MAX};
  for (uint64_t rest = limit.origins; rest; rest &= rest - 1) {
    const ptx_origin *origin = &origins->items[__builtin_ctzll(rest)];
    ptx_space space = origin->variable->space;
    if (space != PTX_SHARED && space != PTX_LOCAL) space = PTX_GLOBAL;
    if (limit.space && limit.space != space) return (sim_limit){0};
    uint32_t start = program->offsets[origin->variable->index] + (uint32_t)origin->offset;
    uint32_t end = origin->size ? start + (uint32_t)origin->size : UINT32_MAX;
    limit.space = space;
    if (start < limit.start) limit.start = start;
    if (end > limit.end) limit.end = end;
  }
  return limit;
}

// A copy writes at its first address and reads at its second. A descriptor says nothing of its array's
// origin.
static void describe_limits(sim_site *site, const sim_program *program) {
  const ptx_instruction *instruction = site->op->source;
  const ptx_operand *addresses[2] = {0};
  for (uint32_t i = instruction->operand_count; i--;) {
    if (instruction->operands[i].bracketed)
      addresses[1] = addresses[0], addresses[0] = &instruction->operands[i];
  }
  if (!addresses[0] || sim_has_modifier(instruction->opcode, ".tensor")) return;
  site->limits[true] = limit_of(program, site->origins, addresses[0]);
  site->limits[false] = limit_of(program, site->origins, addresses[addresses[1] != NULL]);
}

void sim_add_sites(sim_decoder *decoder, sim_routine *routine) {
  sim_program *program = decoder->program;
  const uint8_t *uses = find_uses(decoder);
  ptx_origins *origins =
      ptx_copy(&program->arena, ptx_find_origins(&decoder->scratch, decoder->function), sizeof *origins);
  if (!decoder->sites.count) *PTX_PUSH(&program->arena, decoder->sites) = (sim_site){0};
  for (sim_op *op = (sim_op *)routine->entry; op < routine->entry + routine->op_count; op++) {
    op->id = program->op_count++;
    if (!op->site) continue;
    const sim_operand *address = &op->operands[op->first[1]];
    if (sim_starts_with(op->source->opcode, "ld.param") && address->bank == SIM_BANK_CONSTANTS) {
      op->site = 0, op->rule = SIM_COMPUTES,
      op->flags &= ~SIM_WATCHED;  // a kernel's parameters are always defined
      continue;
    }
    op->site = decoder->sites.count;
    sim_site *site = PTX_PUSH(&program->arena, decoder->sites);
    *site = (sim_site){op, origins};
    describe_order(site, uses);
    describe_limits(site, program);
    program->acquires |= site->acquires;
    program->has_narrow_scopes |= site->scope != SIM_SCOPE_GRID;
  }
  origins->of_register = NULL;
  program->sites = decoder->sites.items, program->site_count = decoder->sites.count;
}
