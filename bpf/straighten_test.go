package bpf

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cilium/ebpf/asm"
)

// walk follows a function for one value of R1, which its conditions test. It returns
// the constants that it loads on the way, and how many jumps it takes.
func walk(function asm.Instructions, r1 int64) (loaded []int64, jumps int) {
	index := map[int]int{}
	for it := function.Iterate(); it.Next(); {
		index[int(it.Offset)] = it.Index
	}
	for at := 0; ; {
		ins := function[index[at]]
		at += int(ins.Size() / asm.InstructionSize)
		taken := map[asm.JumpOp]bool{asm.Ja: ins.Offset != 0, asm.JGT: r1 > ins.Constant, asm.JLE: r1 <= ins.Constant}
		switch op := ins.OpCode.JumpOp(); {
		case op == asm.Exit:
			return loaded, jumps
		case op == asm.InvalidJumpOp:
			loaded = append(loaded, ins.Constant)
		case taken[op]:
			at, jumps = at+int(ins.Offset), jumps+1
		}
	}
}

func jump(op asm.JumpOp, constant int64, offset int) asm.Instruction {
	return asm.Instruction{OpCode: op.Op(asm.ImmSource), Dst: asm.R1, Constant: constant, Offset: int16(offset)}
}

func TestStraighteningChangesNoResult(t *testing.T) {
	const steps, slotsEach = 30, 3
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		var function asm.Instructions
		for step := range steps {
			ahead := slotsEach * random.IntN(min(4, steps-step))
			last := []asm.Instruction{jump(asm.Ja, 0, 0), jump(asm.Ja, 0, ahead), jump(asm.JGT, random.Int64N(10), ahead)}
			function = append(function, asm.LoadImm(asm.R0, int64(step), asm.DWord), last[random.IntN(len(last))])
		}
		function = append(function, asm.Return())
		straight := straighten(slices.Clone(function))
		for r1 := range int64(11) {
			want, _ := walk(function, r1)
			if got, _ := walk(straight, r1); !slices.Equal(got, want) {
				t.Fatalf("with %d it runs steps %v, want %v\n%v", r1, got, want, function)
			}
		}
	}
}

func TestLikelyWayTakesNoJump(t *testing.T) {
	rare := asm.Instructions{jump(asm.JLE, 5, 2), jump(asm.Ja, 0, 0), asm.Mov.Imm(asm.R0, 1)}
	function := slices.Concat(rare, rare, rare, asm.Instructions{asm.Return()})
	_, before := walk(function, 0)
	if _, after := walk(straighten(function), 0); before != 3 || after != 0 {
		t.Errorf("the likely way takes %d jumps in place of %d, want 0 in place of 3", after, before)
	}
}
