// Package bpf holds the C programs, their compiled object, and Go's generated
// view of their types. The headers document both.
package bpf

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

//go:generate go tool bpf2go -cc clang-16 -strip llvm-strip-16 -target bpfel -no-global-types object xdplimit.c -- -mcpu=v3 -Wall -Wextra -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
//go:generate go run ./internal/mirror object_bpfel.o types.go
//go:generate go tool bpf2go -cc clang-16 -strip llvm-strip-16 -target bpfel batch batch.c -- -mcpu=v3 -Wall -Wextra -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu

// Maps are the maps that every generation shares.
type Maps = objectMaps

// Spec returns a fresh description of the shipped object. Its programs need Finish before they are loaded.
func Spec() (*ebpf.CollectionSpec, error) { return loadObject() }

// Batch is the program of batch.c, and its maps.
type Batch = batchObjects

// Slot is a trial's place in a batch.
type Slot = batchSlot

// LoadBatch loads the program and makes its maps.
func LoadBatch(b *Batch) error { return loadBatchObjects(b, nil) }

// Finish does to the programs what their compiler cannot.
func Finish(spec *ebpf.CollectionSpec) {
	for _, program := range spec.Programs {
		addressDirectMaps(program.Instructions)
	}
}

// addressDirectMaps makes each load of a direct map's address one of its value's. See base.h.
func addressDirectMaps(program asm.Instructions) {
	for i := range program {
		if ins := &program[i]; ins.IsLoadFromMap() && strings.HasPrefix(ins.Reference(), "direct_") {
			ins.Src = asm.PseudoMapValue
		}
	}
}

// Digest tells one build of the object from another.
var Digest = sync.OnceValue(func() string {
	sum := sha256.Sum256(_ObjectBytes)
	return hex.EncodeToString(sum[:8])
})
