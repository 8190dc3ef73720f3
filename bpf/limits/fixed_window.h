/* A fixed window is a bucket whose clock stands still, then jumps by a whole burst. */
#pragma once

#include "../common/generation.h"

INLINE __u64 window_clock(const struct limit *limit, __u64 now)
{
	__u64 window = (now + limit->unix_offset) / limit->period;

	return window * limit->burst + (limit->clock_offset << TAG_BITS);
}
