/* SipHash-2-4, for numbers that leave the host and must not betray their key. */
#pragma once

#include "base.h"

struct sip_key {
	__u64 words[2];
};

struct sip {
	__u64 v0, v1, v2, v3;
};

INLINE __u64 rotated(__u64 x, int bits)
{
	return x << bits | x >> (64 - bits);
}

INLINE void sip_rounds(struct sip *s, int rounds)
{
#pragma unroll
	for (int i = 0; i < rounds; i++) {
		s->v0 += s->v1;
		s->v2 += s->v3;
		s->v1 = rotated(s->v1, 13) ^ s->v0;
		s->v3 = rotated(s->v3, 16) ^ s->v2;
		s->v0 = rotated(s->v0, 32) + s->v3;
		s->v2 += s->v1;
		s->v1 = rotated(s->v1, 17) ^ s->v2;
		s->v3 = rotated(s->v3, 21) ^ s->v0;
		s->v2 = rotated(s->v2, 32);
	}
}

INLINE struct sip sip_begin(const struct sip_key *key)
{
	return (struct sip){ key->words[0] ^ 0x736f6d6570736575, key->words[1] ^ 0x646f72616e646f6d,
			     key->words[0] ^ 0x6c7967656e657261,
			     key->words[1] ^ 0x7465646279746573 };
}

INLINE void sip_add(struct sip *s, __u64 word)
{
	s->v3 ^= word;
	sip_rounds(s, 2);
	s->v0 ^= word;
}

/* The rest is what follows the last whole word of a message of so many bytes. */
INLINE __u64 sip_end(struct sip *s, __u64 rest, __u64 bytes)
{
	sip_add(s, bytes << 56 | rest);
	s->v2 ^= 0xff;
	sip_rounds(s, 4);
	return s->v0 ^ s->v1 ^ s->v2 ^ s->v3;
}
