/* Where the agent leaves the signatures of floods for other commands. No program reads them. */
#pragma once

#include "../common/base.h"

enum signature_layout {
	MAX_SIGNATURES = 8,
	SIGNATURE_TEXT_BYTES = 8192,
};

struct signatures {
	__u64 until;			 /* they lapse by themselves, if the agent dies */
	__u8 text[SIGNATURE_TEXT_BYTES]; /* JSON */
};

DIRECT_MAP(signatures, struct signatures)
