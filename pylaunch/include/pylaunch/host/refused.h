// Functions that are declared and never defined: `compile` refuses a kernel that can reach one of them.
#pragma once

#include "basics.h"

extern "C" {
void pl_host_grid_sync();

size_t __cvta_generic_to_shared(const void *address);
size_t __cvta_generic_to_global(const void *address);
void *__cvta_shared_to_generic(size_t address);
void *__cvta_global_to_generic(size_t address);
}
