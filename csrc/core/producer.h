// The stream rules of the array protocols. These need the stream's lock, and not the producers'.
#ifndef PL_CORE_PRODUCER_H
#define PL_CORE_PRODUCER_H

#include "core/submit.h"

// The stream waits for what each producer has queued. In a capture only those that are in it count:
// pl_capture_keep deals with the others.
pl_status pl_producers_await(pl_stream *stream, const pl_producer *producers, size_t count, bool captured);
// Those that ask for it wait for what the stream has queued.
pl_status pl_producers_hold_back(pl_stream *stream, const pl_producer *producers, size_t count,
                                 bool captured);

#endif
