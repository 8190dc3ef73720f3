/*
 * The kinds of traffic. A packet is of one kind in each of several ways: by its sender's
 * history and pace, its prefixes, its length and so on.
 */
#pragma once

#include "senders.h"

/* Where each way's kinds begin. */
enum kind {
	BY_HISTORY = 0, /* for each of four sorts of packet */
	BY_PACE = BY_HISTORY + 4 * HISTORIES,
	PACES = 64,
	BY_PAUSE = BY_PACE + PACES,
	BY_LENGTH = BY_PAUSE + PACES,
	BY_TTL = BY_LENGTH + 256,
	BY_FIRST_BYTE = BY_TTL + 256,
	BY_DESTINATION_ADDRESS = BY_FIRST_BYTE + 256,
	BY_SOURCE_PORT = BY_DESTINATION_ADDRESS + 256,
	BY_WIDE_PREFIX = BY_SOURCE_PORT + 256,
	BY_PREFIX = BY_WIDE_PREFIX + 256,
	BY_NARROW_PREFIX = BY_PREFIX + 256,
	BY_QUERY_TYPE = BY_NARROW_PREFIX + 256, /* from here on, see domains.h */
	BY_DOMAIN = BY_QUERY_TYPE + 256,
	DOMAINS = 1024,
	KINDS = BY_DOMAIN + DOMAINS,
};

/* The sorts are what is not TCP, TCP of no connection, open connections, and SYNs. */
INLINE __u64 history_kind(const struct packet *p)
{
	__u64 sort = (p->flags & (IS_TCP | IS_SYN)) / IS_TCP +
		     (p->flags & IS_ESTABLISHED) / IS_ESTABLISHED;
	__u64 kind = sort * HISTORIES + p->history;

	OPAQUE(kind);
	return BY_HISTORY + kind % (4 * HISTORIES);
}

/* Each half of a doubling is a kind. */
INLINE __u64 pace_kind(const struct generation *gen, __u64 amount)
{
	OPAQUE(amount);
	return (__u64)log_of(gen, amount + 1) / (DOUBLING / 2) % PACES;
}

INLINE __u64 hashed_kind(__u64 key, __u64 value)
{
	return value * key >> 56;
}

/* The kinds of a packet other than its history. */
#define EACH_TRAIT(use, gen, p, key)                                             \
	use(BY_PACE + pace_kind(gen, (p)->recent / ONE_PACKET));                 \
	use(BY_PAUSE + pace_kind(gen, (p)->pause_ms));                           \
	use(BY_LENGTH + (__u8)(p)->ip_length);                                   \
	use(BY_TTL + (p)->hop_limit);                                            \
	use(BY_FIRST_BYTE + (p)->first_byte);                                    \
	use(BY_DESTINATION_ADDRESS + hashed_kind(key, (p)->to.hi ^ (p)->to.lo)); \
	use(BY_SOURCE_PORT + hashed_kind(key, (p)->source_port));                \
	use(BY_WIDE_PREFIX + hashed_kind(key, prefix_of(p, 1)));                 \
	use(BY_PREFIX + hashed_kind(key, prefix_of(p, 2)));                      \
	use(BY_NARROW_PREFIX + hashed_kind(key, prefix_of(p, 3)))
