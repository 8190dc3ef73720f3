// Package floods tests what the agent does about floods, with the real binary and real sockets.
package floods

//go:generate go tool bpf2go -cc clang-16 -strip llvm-strip-16 -target bpfel -output-suffix _test sender sender.c -- -mcpu=v3 -Wall -Wextra -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
