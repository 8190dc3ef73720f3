//go:build vm

package queue

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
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

// plumbing describes every device with its qdiscs and filters, in their order.
func plumbing(t *testing.T, host *testbed.Host) string {
	t.Helper()
	var text strings.Builder
	links, err := host.Netlink.LinkList()
	testbed.Check(t, err)
	for _, link := range links {
		qdiscs, err := host.Netlink.QdiscList(link)
		testbed.Check(t, err)
		for _, qdisc := range qdiscs {
			fmt.Fprintln(&text, link.Attrs().Name, qdisc.Type())
		}
		for _, direction := range []uint32{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS} {
			filters, err := host.Netlink.FilterList(link, direction)
			testbed.Check(t, err)
			for _, filter := range filters {
				fmt.Fprintf(&text, "%s %x %s\n", link.Attrs().Name, direction, filter.Type())
			}
		}
		fmt.Fprintln(&text, link.Attrs().Name, link.Type())
	}
	return text.String()
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v, want an error with %q", err, part)
		}
	}
}
