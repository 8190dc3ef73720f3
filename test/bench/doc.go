// Package bench holds the benchmarks that "make bench" runs. Each measures its
// subjects in turns, in one run, and reports medians and their ratios.
package bench

//go:generate go tool bpf2go -cc clang-16 -strip llvm-strip-16 -target bpfel -output-suffix _test rig rig.c -- -mcpu=v3 -Wall -Wextra -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
