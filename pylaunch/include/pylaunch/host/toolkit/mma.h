// The host device has no tensor cores. A source may include this, and `compile` refuses any use of wmma.
#pragma once

#include "cuda_bf16.h"

namespace nvcuda {}
