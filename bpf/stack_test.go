package bpf

import (
	"strings"
	"testing"

	"github.com/cilium/ebpf/asm"
)

// function is one of a program's, as Linux 6.1 sees it.
type function struct {
	frame int // in bytes, rounded up to 32
	calls []string
}

func functionsOf(program asm.Instructions) map[string]*function {
	functions := map[string]*function{}
	var f *function
	for i, ins := range program {
		if ins.Symbol() != "" {
			f = &function{frame: 32}
			functions[ins.Symbol()] = f
		}
		below := 0
		switch class := ins.OpCode.Class(); {
		case ins.IsFunctionCall():
			f.calls = append(f.calls, ins.Reference())
		case class.IsStore() && ins.Dst == asm.RFP:
			below = -int(ins.Offset)
		case class.IsALU() && ins.Src == asm.RFP: // the next instruction subtracts the offset
			below = -int(program[i+1].Constant)
		}
		f.frame = max(f.frame, (below+31)/32*32)
	}
	return functions
}

// deepest returns the chain of calls that takes the most stack, and how many frames the longest has.
func deepest(functions map[string]*function, name string) (chain []string, bytes, frames int) {
	for _, callee := range functions[name].calls {
		theirs, theirBytes, theirFrames := deepest(functions, callee)
		if frames = max(frames, theirFrames); theirBytes > bytes {
			chain, bytes = theirs, theirBytes
		}
	}
	return append([]string{name}, chain...), bytes + functions[name].frame, frames + 1
}

// Later kernels allow more, so only this test and the VM would notice.
func TestStackHasRoomToSpare(t *testing.T) {
	const limit, spare, mostFrames = 512, 64, 8
	spec, err := Spec()
	if err != nil {
		t.Fatal(err)
	}
	for name, program := range spec.Programs {
		chain, bytes, frames := deepest(functionsOf(program.Instructions), name)
		t.Logf("%s: %d of %d bytes, by %s; at most %d of %d frames", name, bytes, limit, strings.Join(chain, " > "), frames, mostFrames)
		if bytes > limit-spare || frames >= mostFrames {
			t.Errorf("%s: want at most %d bytes, and a frame to spare", name, limit-spare)
		}
	}
}
