// Package bpf holds the C programs, their compiled object, and Go's generated
// view of their types. The headers document both.
package bpf

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/cilium/ebpf"
)

//go:generate go tool bpf2go -cc clang-16 -strip llvm-strip-16 -target bpfel -no-global-types object xdplimit.c -- -mcpu=v3 -Wall -Wextra -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
//go:generate go run ./internal/mirror object_bpfel.o types.go

// Maps are the maps that every generation shares.
type Maps = objectMaps

// Programs are the XDP program and the queue's tc classifier.
type Programs = objectPrograms

// Spec returns a fresh description of the shipped object.
func Spec() (*ebpf.CollectionSpec, error) { return loadObject() }

// Digest tells one build of the object from another.
func Digest() string {
	sum := sha256.Sum256(_ObjectBytes)
	return hex.EncodeToString(sum[:8])
}
