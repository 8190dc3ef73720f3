package e2e_test

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// The host sends by eth1, which is not filtered, and is answered on eth0, where all else is dropped.
func TestAgentFollowsTheDefaultRoute(t *testing.T) {
	r := newRig(t)
	r.write("p.yaml", "rules: [{name: closed, action: drop}]")
	r.run("attach eth0 --policy p.yaml")
	testbed.Check(t, lab.Veth(r.server.Namespace, "eth1", r.client.Namespace, "eth1"))
	r.client.Exec(t, "ip addr add 203.0.113.9/32 dev eth1")
	r.server.Exec(t, "ip route add default dev eth1")
	r.run("doctor", "replies to what leaves by eth1")

	agent := r.startService("--listen off")
	testbed.Eventually(t, "the agent to notice", func() bool { return strings.Contains(agent.logged(), "egress program") })
	r.run("doctor", "sees what the host sends")
	var listener net.Listener
	r.client.In(t, func() (err error) { listener, err = net.Listen("tcp", ":443"); return err })
	defer listener.Close()
	r.server.In(t, func() error {
		conn, err := net.DialTimeout("tcp", "203.0.113.9:443", 30*time.Second)
		if err == nil {
			conn.Close()
		}
		return err
	})
	if replies := r.status().Reasons["reply"].Packets; replies == 0 {
		t.Error("the answer did not come by eth0")
	}
}

// overtakeEgress puts a program that ends the chain in front of the limiter's.
func (r *rig) overtakeEgress() {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}})
	testbed.Check(r.t, err)
	defer program.Close()
	device, err := r.server.Netlink.LinkByName("eth0")
	testbed.Check(r.t, err)
	r.server.In(r.t, func() error {
		l, err := link.AttachTCX(link.TCXOptions{Interface: device.Attrs().Index, Program: program, Attach: ebpf.AttachTCXEgress, Anchor: link.Head()})
		if err == nil {
			r.t.Cleanup(func() { l.Close() })
		} else if errors.Is(err, ebpf.ErrNotSupported) {
			return netlink.FilterAdd(&netlink.BpfFilter{Fd: program.FD(), DirectAction: true, FilterAttrs: netlink.FilterAttrs{
				LinkIndex: device.Attrs().Index, Parent: netlink.HANDLE_MIN_EGRESS, Priority: 1, Protocol: syscall.ETH_P_ALL,
			}})
		}
		return err
	})
}

// The question leaves while the limiter cannot see it, and its answer comes after the mending.
func TestOvertakenEgressProgramIsNoticedAndMended(t *testing.T) {
	t.Parallel()
	for name, mend := range map[string]func(*rig){
		"by attach": func(r *rig) { r.run("attach eth0") },
		"by the agent": func(r *rig) {
			agent := r.startService("--listen off")
			testbed.Eventually(r.t, "the agent to notice", func() bool { return strings.Contains(agent.logged(), "egress program") })
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.write("p.yaml", "rules: [{name: closed, action: drop}]")
			r.run("attach eth0 --policy p.yaml")
			r.overtakeEgress()
			r.run("doctor", "another tc program", "xdplimit attach eth0")
			r.client.Listen(t, 443)
			var conn net.Conn
			r.server.In(t, func() (err error) { conn, err = net.Dial("udp", "192.0.2.2:443"); return err })
			defer conn.Close()
			_, err := conn.Write([]byte("question"))
			testbed.Check(t, err)
			why := fmt.Sprint("why 192.0.2.2 --to 192.0.2.1 --protocol udp --source-port 443 --port ", conn.LocalAddr().(*net.UDPAddr).Port)
			r.run(why, "drop (action)")

			mend(r)
			r.run("doctor", "sees what the host sends")
			r.run(why, "pass (reply)")
		})
	}
}
