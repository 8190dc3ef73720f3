package bpf

import (
	"slices"

	"github.com/cilium/ebpf/asm"
)

// Clang's BPF target leaves an unlikely branch where it stands in the source, so
// the likely way must jump over it. A usual drop would take some fifty jumps,
// which cost more than all its other instructions. So LIKELY and UNLIKELY of
// base.h mark their rare side, and straighten moves it to the function's end.

// block is a run of instructions that is entered only at its start.
type block struct {
	code         asm.Instructions
	next, target *block // where it runs on to, and where its last instruction jumps
	rare, likely bool   // it has the mark; it can be reached without passing one
	at           int    // in 8-byte slots
}

func straighten(program asm.Instructions) (out asm.Instructions) {
	for len(program) > 0 {
		end := 1 + slices.IndexFunc(program[1:], func(ins asm.Instruction) bool { return ins.Symbol() != "" })
		if end == 0 {
			end = len(program)
		}
		all := splitIntoBlocks(program[:end])
		all[0].rare = false
		blocks := all[0].prependLikely(nil)
		blocks = append(blocks, slices.DeleteFunc(all, func(b *block) bool { return b.likely })...)
		out, program = append(out, join(blocks)...), program[end:]
	}
	return out
}

func isJump(ins asm.Instruction) bool {
	op := ins.OpCode.JumpOp()
	return op != asm.InvalidJumpOp && op != asm.Call && op != asm.Exit
}

// isMark knows the mark, a jump to the next instruction. The verifier removes it.
func isMark(ins asm.Instruction) bool { return ins.OpCode.JumpOp() == asm.Ja && ins.Offset == 0 }

func splitIntoBlocks(function asm.Instructions) (blocks []*block) {
	starts := map[int]*block{0: {}}
	for it := function.Iterate(); it.Next(); {
		if after := int(it.Offset) + 1; isJump(*it.Ins) && !isMark(*it.Ins) {
			starts[after], starts[after+int(it.Ins.Offset)] = &block{}, &block{}
		} else if it.Ins.OpCode.JumpOp() == asm.Exit {
			starts[after] = &block{}
		}
	}
	var b *block
	for it := function.Iterate(); it.Next(); {
		if start := starts[int(it.Offset)]; start != nil {
			b, blocks = start, append(blocks, start)
		}
		ins, after := *it.Ins, int(it.Offset)+int(it.Ins.Size()/asm.InstructionSize)
		b.code, b.next, b.rare = append(b.code, ins), starts[after], b.rare || isMark(ins)
		switch op := ins.OpCode.JumpOp(); {
		case op == asm.Exit:
			b.next = nil
		case op == asm.Ja && !isMark(ins):
			b.code, b.next = b.code[:len(b.code)-1], starts[after+int(ins.Offset)]
		case isJump(ins) && !isMark(ins):
			b.target = starts[after+int(ins.Offset)]
		}
	}
	return blocks
}

// prependLikely puts the likely blocks that follow from b, and then b, before the
// others. Each thus stands before its successors, and where it can, next to one.
func (b *block) prependLikely(others []*block) []*block {
	if b == nil || b.likely || b.rare {
		return others
	}
	b.likely = true
	return slices.Insert(b.next.prependLikely(b.target.prependLikely(others)), 0, b)
}

var opposites = map[asm.JumpOp]asm.JumpOp{
	asm.JEq: asm.JNE, asm.JGT: asm.JLE, asm.JGE: asm.JLT, asm.JSGT: asm.JSLE, asm.JSGE: asm.JSLT,
	asm.JNE: asm.JEq, asm.JLE: asm.JGT, asm.JLT: asm.JGE, asm.JSLE: asm.JSGT, asm.JSLT: asm.JSGE,
}

// join writes the blocks out in their order, with the jumps that this order needs.
func join(blocks []*block) (out asm.Instructions) {
	var placed []*block
	for i, b := range blocks {
		var following *block
		if i+1 < len(blocks) {
			following = blocks[i+1]
		}
		if b.target != nil && (b.target == following || b.target.likely && !b.next.likely) {
			b.invert()
		}
		if placed = append(placed, b); b.next != nil && b.next != following {
			placed = append(placed, &block{code: asm.Instructions{{OpCode: asm.Ja.Op(asm.ImmSource)}}, target: b.next})
		}
	}
	at := 0
	for _, b := range placed {
		b.at, at = at, at+b.slots()
	}
	for _, b := range placed {
		if b.target != nil {
			b.code[len(b.code)-1].Offset = int16(b.target.at - b.at - b.slots())
		}
		out = append(out, b.code...)
	}
	return out
}

func (b *block) slots() int { return int(b.code.Size() / asm.InstructionSize) }

func (b *block) invert() {
	last := &b.code[len(b.code)-1]
	if opposite, ok := opposites[last.OpCode.JumpOp()]; ok {
		last.OpCode, b.next, b.target = last.OpCode.SetJumpOp(opposite), b.target, b.next
	}
}
