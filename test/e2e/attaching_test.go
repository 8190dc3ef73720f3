package e2e

import (
	"encoding/json"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader/probe"
)

func inBothModes(t *testing.T, test func(t *testing.T, mode string)) {
	t.Helper()
	for _, mode := range []string{"native", "generic"} {
		t.Run(mode, func(t *testing.T) { test(t, mode) })
	}
}

// wantAttachRefused returns the message.
func wantAttachRefused(t *testing.T, host *testbed.Host, args []string, words ...string) string {
	t.Helper()
	result := host.Try(t, append([]string{"attach", "--rate", "100/s"}, args...)...)
	if result.Status != 1 || slices.ContainsFunc(words, func(w string) bool { return !strings.Contains(result.Stderr, w) }) {
		t.Errorf("exit status %d, want 1 and %q in: %s", result.Status, words, result.Stderr)
	}
	if status := host.Try(t, "status").Status; status != 3 {
		t.Errorf("after a refusal, status exits with %d, want 3", status)
	}
	return result.Stderr
}

// diagnosis returns doctor's finding of one check, and whether it says that attaching will work.
func diagnosis(t *testing.T, host *testbed.Host, device, check string) (probe.Finding, bool) {
	t.Helper()
	var report struct {
		OK       bool
		Findings []probe.Finding
	}
	result := host.Try(t, "doctor", device, "--json")
	testbed.Check(t, json.Unmarshal([]byte(result.Stdout), &report))
	i := slices.IndexFunc(report.Findings, func(f probe.Finding) bool { return f.Check == check })
	if i < 0 || report.OK != (result.Status == 0) {
		t.Fatalf("exit status %d, and want a check %q in %s", result.Status, check, result.Stdout)
	}
	return report.Findings[i], report.OK
}

func wantSameProblem(t *testing.T, host *testbed.Host, device, check, refusal string) {
	t.Helper()
	finding, ok := diagnosis(t, host, device, check)
	if ok || finding.Level != probe.Problem || refusal != "xdplimit: "+finding.Detail+": "+finding.Remedy+"\n" {
		t.Errorf("doctor says %+v, and attach %q", finding, refusal)
	}
}

func TestJumboFramesAreChargedWhole(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode string) {
		server, client := testbed.Pair(t)
		server.Exec(t, "ip link set eth0 mtu 9000")
		client.Exec(t, "ip link set eth0 mtu 9000")
		server.Run(t, "attach", "eth0", "--xdp", mode, "--rate", "20kB/h")
		sink, packet := server.Listen(t, 7000), client.UDP(server.Host, 7000)
		packet.Length = 9014
		client.Blast(t, lab.Flood{Packet: packet, Count: 5})
		arrived := sink.Take().Total()
		var status control.Status
		server.JSON(t, &status, "status")
		if want := (control.Count{Packets: 3, Bytes: 3 * 9014}); arrived != 2 || status.Dropped != want {
			t.Errorf("%d arrived and %+v were dropped, want 2 and %+v", arrived, status.Dropped, want)
		}
	})
}

func TestTCPSurvivesAttachingToVeth(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode string) {
		server, client := testbed.Pair(t)
		// As a container's veth comes: with unfinished checksums and segments of 64 KiB.
		for _, host := range []*testbed.Host{server, client} {
			host.Exec(t, "ethtool -K eth0 tx on tso on")
		}
		address := netip.AddrPortFrom(server.IPv4, 7000).String()
		var listener net.Listener
		var out net.Conn
		server.In(t, func() (err error) { listener, err = net.Listen("tcp", address); return err })
		defer listener.Close()
		client.In(t, func() (err error) { out, err = net.Dial("tcp", address); return err })
		defer out.Close()
		in, err := listener.Accept()
		testbed.Check(t, err)
		defer in.Close()
		testbed.Check(t, in.SetDeadline(time.Now().Add(30*time.Second)))

		server.Run(t, "attach", "eth0", "--xdp", mode, "--rate", "10Gbit/s")
		const size = 4 << 20
		for _, gro := range []string{"on", "off"} {
			server.Exec(t, "ethtool -K eth0 gro "+gro)
			go func() { _, _ = out.Write(make([]byte, size)) }() // a failure shows as bytes missing
			if _, err := io.CopyN(io.Discard, in, size); err != nil {
				t.Fatalf("with GRO %s: %v", gro, err)
			}
		}
		var status control.Status
		if server.JSON(t, &status, "status"); status.Rules[0].Passed.Bytes < 2*size {
			t.Errorf("%d bytes were charged for %d", status.Rules[0].Passed.Bytes, 2*size)
		}
	})
}

func TestInterfacesShareOneBudget(t *testing.T) {
	server, client := testbed.Pair(t)
	testbed.Check(t, lab.Veth(server.Namespace, "eth1", client.Namespace, "eth1"))
	server.Run(t, "attach", "eth0", "--xdp", "native", "--rate", "50/day")
	server.Run(t, "attach", "eth1", "--xdp", "generic")
	for _, name := range []string{"eth0", "eth1"} {
		wire, err := client.Wire(name)
		testbed.Check(t, err)
		testbed.Check(t, wire.Send(slices.Repeat([][]byte{client.UDP(server.Host, 7000).Bytes()}, 40)...))
		wire.Close()
	}
	var status control.Status
	testbed.Eventually(t, "30 of 80 packets to be dropped", func() bool {
		server.JSON(t, &status, "status")
		return status.Dropped.Packets >= 30
	})
	if status.Dropped.Packets != 30 {
		t.Errorf("%d of 80 packets were dropped, want 30", status.Dropped.Packets)
	}
}

func TestAnotherProgramIsNamedAndLeftAlone(t *testing.T) {
	server, _ := testbed.Pair(t)
	const pass = 2
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "lodger", Type: ebpf.XDP, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, pass), asm.Return()},
	})
	testbed.Check(t, err)
	defer program.Close()
	eth0, err := server.Netlink.LinkByName("eth0")
	testbed.Check(t, err)
	var attached link.Link
	server.In(t, func() (err error) {
		attached, err = link.AttachXDP(link.XDPOptions{Program: program, Interface: eth0.Attrs().Index})
		return err
	})
	defer attached.Close()

	wantSameProblem(t, server, "eth0", "programs", wantAttachRefused(t, server, []string{"eth0"}, `"lodger"`))
	if links := server.Exec(t, "ip link show eth0"); !strings.Contains(links, "prog/xdp") {
		t.Errorf("the other program is gone:\n%s", links)
	}
}

func TestVethsRemedyWorks(t *testing.T) {
	server, client := testbed.Pair(t)
	server.Exec(t, "ip link add narrow numrxqueues 1 type veth peer wide numtxqueues 4 netns "+client.Path())
	client.Exec(t, "ethtool -L wide tx 4")
	message := wantAttachRefused(t, server, []string{"narrow", "--xdp", "native"}, "narrow: ", "queues")
	client.Exec(t, strings.Replace(strings.Split(message, `"`)[1], "PEER", "wide", 1))
	server.Run(t, "attach", "narrow", "--xdp", "native", "--rate", "100/s")
}

func TestAutoFallsBackAndSaysWhy(t *testing.T) {
	server, _ := testbed.Pair(t)
	server.Exec(t, "ip link add br0 type bridge")
	foreseen, ok := diagnosis(t, server, "br0", "xdp")
	said := server.Try(t, "attach", "br0", "--rate", "100/s")
	var status control.Status
	server.JSON(t, &status, "status")
	br0 := status.Interfaces[0]
	if br0.XDP != "generic" || !strings.Contains(br0.Reason, "no native XDP") || !strings.Contains(said.Stdout+said.Stderr, br0.Reason) {
		t.Errorf("status says %+v, and attach %+v", br0, said)
	}
	if !ok || foreseen.Level != probe.Warning || !strings.HasSuffix(foreseen.Detail+": "+foreseen.Remedy, br0.Reason) {
		t.Errorf("doctor said %+v", foreseen)
	}
}

func TestDoctorChangesNothing(t *testing.T) {
	server, _ := testbed.Pair(t)
	state := func() string { return server.Exec(t, "ip -details link", "tc qdisc", "find "+server.BPFFS) }
	for _, want := range []string{"not attached", "attached in native mode"} {
		before := state()
		if report := server.Run(t, "doctor"); !strings.Contains(report, want) || !strings.Contains(report, "veth, MTU 1500") {
			t.Errorf("want %q and the driver in:\n%s", want, report)
		}
		if after := state(); after != before {
			t.Errorf("doctor changed\n%s\ninto\n%s", before, after)
		}
		server.Run(t, "attach", "eth0", "--rate", "100/s")
	}
}
