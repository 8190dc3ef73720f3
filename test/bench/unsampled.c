//go:build ignore

/* The shipped program with sampling cut out: the baseline for what sampling costs. */

#include "../../bpf/finish/samples.h"

#define steer_sampling(cpu)
#define is_sampled(cpu) false

#include "../../bpf/xdplimit.c"
