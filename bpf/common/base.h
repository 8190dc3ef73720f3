/* What every other header needs: kernel definitions and a little arithmetic. */
#pragma once

#include <stdbool.h>
#include <linux/bpf.h>
#include <linux/in.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define INLINE static __always_inline

/*
 * The verifier checks a global function once, not once for each path that
 * reaches it. In return it may be handed NULL, so each tests its arguments.
 * Guarded against speculation, a call costs as much as fifty instructions, so
 * the way to a usual drop has none.
 */
#define GLOBAL __attribute__((noinline))

#define LIKELY(x) __builtin_expect(!!(x), 1)
#define UNLIKELY(x) __builtin_expect(!!(x), 0)

/* For memory that other CPUs write: exactly one load or store. */
#define SHARED(x) (*(volatile typeof(x) *)&(x))

/* Stops the compiler from testing one copy of a value and using another. */
#define OPAQUE(x) asm volatile("" : "+r"(x))

/*
 * A direct map is an array of one value. The loader turns the map's address
 * into the value's, which spares the dozen instructions of a lookup.
 */
#define DIRECT_MAP(name, value_type)                    \
	struct {                                        \
		__uint(type, BPF_MAP_TYPE_ARRAY);       \
		__uint(max_entries, 1);                 \
		__uint(map_flags, BPF_F_MMAPABLE);      \
		__uint(key_size, sizeof(__u32));        \
		__uint(value_size, sizeof(value_type)); \
	} direct_##name SEC(".maps");                   \
	INLINE value_type *name(void)                   \
	{                                               \
		void *value = &direct_##name;           \
                                                        \
		OPAQUE(value);                          \
		return value;                           \
	}

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define MILLISECOND 1000000ULL
#define SECOND (1000 * MILLISECOND)

/*
 * How long ago a time was, on a clock that wraps after so many bits. Another CPU's clock may be
 * up to lead ticks ahead, which counts as no time.
 */
INLINE __u64 ticks_since(__u64 now, __u64 then, int bits, __u64 lead)
{
	__u64 mask = (1ULL << bits) - 1, since = (now - then) & mask;

	return LIKELY(since <= mask - lead) ? since : 0;
}

/* whole + fraction / 2^64. */
struct ratio {
	__u64 whole;
	__u64 fraction;
};

/* x times a ratio, rounded down, modulo 2^64. BPF has no wide multiply. */
INLINE __u64 scale(__u64 x, const struct ratio *r)
{
	__u64 x_hi = x >> 32, x_lo = (__u32)x;
	__u64 f_hi = r->fraction >> 32, f_lo = (__u32)r->fraction;
	__u64 middle = x_hi * f_lo + (x_lo * f_lo >> 32);
	__u64 carry = x_lo * f_hi + (__u32)middle;

	return x * r->whole + x_hi * f_hi + (middle >> 32) + (carry >> 32);
}

/* With no branch for the verifier to follow. */
INLINE __u64 count_bits(__u64 x)
{
	x -= (x >> 1) & 0x5555555555555555;
	x = (x & 0x3333333333333333) + ((x >> 2) & 0x3333333333333333);
	x = (x + (x >> 4)) & 0x0f0f0f0f0f0f0f0f;
	return x * 0x0101010101010101 >> 56;
}

/* The index of the lowest set bit. */
INLINE __u64 lowest_bit(__u64 x)
{
	return count_bits((x & -x) - 1);
}

/* The top bits of a product with this make a quick hash. */
enum multiplier {
	GOLDEN_RATIO = 0x9e3779b97f4a7c15
};

/* Spreads every bit of x over the result, whose high bits are the best. Zero stays zero. */
INLINE __u64 mix(__u64 x)
{
	x *= GOLDEN_RATIO;
	x ^= x >> 32;
	return x * 0xd6e8feb86659fd93;
}
