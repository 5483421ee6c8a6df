// Keeping other libraries' arrays alive for a stream. All but the last need the stream's lock.
#ifndef PL_CORE_HOLDS_H
#define PL_CORE_HOLDS_H

#include "core/submit.h"

// Makes room in the list `*owners`, newest first, for all holds of `uses`.
pl_status pl_owners_reserve(pl_owners **owners, const pl_uses *uses);
// Moves the owners that are left in `uses` there.
void pl_owners_take(pl_owners *owners, pl_uses *uses);

// Takes the owners that must last until the work `number` is done.
pl_status pl_holds_take(pl_stream *stream, pl_uses *uses, uint64_t number);
// After queuing, with nothing held back: from time to time, looks for work that is done.
void pl_holds_tend(pl_stream *stream);
// Hands on the owners whose work is known to be done.
void pl_holds_release(pl_stream *stream);

// Polls every stream that holds something.
void pl_holds_collect(pl_device *device);

#endif
