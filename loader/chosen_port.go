package loader

import (
	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

// chosenPortBit tells outgoing.h where a socket says that a program chose its
// port. It returns nothing if the kernel has no BTF or may not be read, and the
// program then goes by the range of ports that clients get.
func chosenPortBit() map[string]any {
	const bindPortLock = 8 // SOCK_BINDPORT_LOCK
	var sock *btf.Struct
	kernel, err := btf.LoadKernelSpec()
	if err != nil || kernel.TypeByName("sock", &sock) != nil || !mayReadKernel() {
		return nil
	}
	for _, member := range sock.Members {
		if member.Name == "sk_userlocks" {
			return map[string]any{
				"chosen_port_offset": uint32(member.Offset / 8), "chosen_port_mask": uint8(bindPortLock << (member.Offset % 8)),
			}
		}
	}
	return nil
}

// mayReadKernel is false under the kernel's strictest lockdown.
func mayReadKernel() bool {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, License: "GPL", Instructions: asm.Instructions{
		asm.Mov.Reg(asm.R1, asm.RFP), asm.Add.Imm(asm.R1, -8), asm.Mov.Imm(asm.R2, 8), asm.Mov.Imm(asm.R3, 0),
		asm.FnProbeReadKernel.Call(), asm.Return(),
	}})
	return err == nil && program.Close() == nil
}
