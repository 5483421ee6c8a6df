// Of this header the host device has the C interface.
#pragma once

#include "cuda_pipeline_primitives.h"
