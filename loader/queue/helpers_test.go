package queue

import (
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/internal/testbed"
)

// classifier returns a program that matches nothing: these tests are about the plumbing.
func classifier(t *testing.T) *ebpf.Program {
	t.Helper()
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type:         ebpf.SchedCLS,
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
	})
	testbed.Check(t, err)
	t.Cleanup(func() { program.Close() })
	return program
}

func linkOf(t *testing.T, host *testbed.Host, name string) netlink.Link {
	t.Helper()
	link, err := host.Netlink.LinkByName(name)
	testbed.Check(t, err)
	return link
}

// plumbing describes all devices and qdiscs, and eth0's filters.
func plumbing(t *testing.T, host *testbed.Host) string {
	t.Helper()
	return host.Shell(t, "ip -brief link | cut -d' ' -f1; tc qdisc; tc filter show dev eth0 ingress; tc filter show dev eth0 egress")
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}
