package e2e_test

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func TestAttachLimitsEachSourceUntilDetach(t *testing.T) {
	for _, mode := range []string{"native", "generic"} {
		t.Run(mode, func(t *testing.T) {
			r := newRig(t)
			r.run("attach eth0 --rate 10/day --xdp "+mode, "eth0", mode, "10/day per source")
			r.wantAdmitted(10, "198.51.100.1", 53)
			r.wantAdmitted(10, "198.51.100.2", 53)
			r.wantAdmitted(10, "2001:db8:0:9::1", 53)
			r.wantAdmitted(0, "2001:db8:0:9::2", 53)

			status := r.status()
			if got := fmt.Sprint(status.Interfaces, status.Mode); got != "[{eth0 "+mode+"}]enforce" {
				t.Errorf("status has %s", got)
			}
			want := countJSON{Packets: 130, Bytes: 60*60 + 70*62}
			if status.Dropped != want || status.Reasons["source"] != want || status.Rules[0].Dropped != want {
				t.Errorf("got %+v, want %+v dropped", status, want)
			}
			if text := r.run("", "eth0", mode, "10/day per source", "130"); strings.Contains(text, "\x1b") {
				t.Errorf("colour in a pipe: %q", text)
			}

			r.run("detach", "eth0")
			r.wantAdmitted(sent, "198.51.100.1", 53)
			r.refuse("status", 3, "attach")
		})
	}
}

func TestObserveModeDropsNothing(t *testing.T) {
	r := newRig(t)
	r.run("attach eth0 --rate 10/day --mode observe")
	r.wantAdmitted(sent, "198.51.100.1", 53)
	if status := r.status(); status.Observed.Packets != sent-10 || status.Dropped.Packets != 0 || status.Mode != "observe" {
		t.Errorf("got %+v", status)
	}
	r.run("set --mode enforce", "mode: observe -> enforce")
	r.wantAdmitted(10, "198.51.100.2", 53)
}

func TestAttachIsSafeToRepeat(t *testing.T) {
	r := newRig(t)
	r.server.Exec(t, "ip link add eth1 up type veth peer name peer1")
	r.run("attach eth0 --rate 10/day")
	r.run("deny 198.51.100.9")
	r.wantAdmitted(10, "198.51.100.1", 53)
	r.run("attach eth0 --rate 10/day")
	r.run("attach eth1 --dry-run", "eth1: would be attached")
	if !r.changes("attach eth1") || r.changes("attach eth1") {
		t.Error("want a change when an interface joins, and none when it is repeated")
	}
	r.wantAdmitted(0, "198.51.100.1", 53)
	r.wantAdmitted(0, "198.51.100.9", 53)

	r.run("detach eth1")
	if got := r.status().Interfaces; len(got) != 1 || got[0].Name != "eth0" {
		t.Errorf("got %v, want eth0 alone", got)
	}
	r.write("p.yaml", "rules: [{name: dns, ports: 53, limits: [5/day]}]")
	r.run("attach eth0 --policy p.yaml")
	r.refuse("attach eth0 --rate 10/day", 2, `discard the live rule "dns"`)
	r.wantAdmitted(5, "198.51.100.2", 53)
}

func TestCommandsNeedALimiter(t *testing.T) {
	r := newRig(t)
	r.write("p.yaml", "rules: []")
	for _, line := range []string{
		"", "status --json", "policy", "set --rate 5/s", "apply p.yaml", "confirm", "shed low",
		"allow 192.0.2.9", "deny 192.0.2.9", "ban 192.0.2.9", "unban 192.0.2.9", "bans", "detach",
	} {
		r.refuse(line, 3, "attach")
	}
	r.refuse("attach eth0", 3, "--rate")
	r.refuse("set --rate 0", 2, "is zero")
	r.refuse("help atach", 2, `the nearest is "attach"`)
	r.run("help fleet ban", "Ban addresses, prefixes or ranges")
}

func TestOutputThatCannotBeWrittenFailsTheCommand(t *testing.T) {
	r := newRig(t)
	r.run("attach eth0 --rate 5/s")
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	testbed.Check(t, err)
	defer full.Close()
	for _, line := range []string{"status", "policy", "why 192.0.2.9", "doctor"} {
		cmd := r.server.Xdplimit(t, strings.Fields(line)...)
		if cmd.Stdout = full; cmd.Run() == nil {
			t.Errorf("%s succeeds with a full disk", line)
		}
	}
}

// occupy puts somebody else's XDP program on a link.
func (r *rig) occupy(name string) {
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "someone_else", Type: ebpf.XDP, License: "MIT",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 2), asm.Return()},
	})
	testbed.Check(r.t, err)
	defer program.Close()
	r.server.In(r.t, func() error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		return netlink.LinkSetXdpFd(link, program.FD())
	})
}

func TestErrorsLeaveWhatWasRunning(t *testing.T) {
	r := newRig(t)
	r.server.Exec(t, "ip link add taken up type veth peer name free", "ip tuntap add tun0 mode tun")
	r.occupy("taken")
	r.write("bad.yaml", "rules:\n  - name: a\n    limits:\n      - rate: 10mb/s\n")
	r.write("damaged.pcap", "\xd4\xc3\xb2\xa1\x02\x00")
	r.run("attach eth0 --rate 10/day")
	r.wantAdmitted(10, "198.51.100.1", 53)
	before := r.run("policy")

	r.refuse("attach eth0 --rate 10mb/s", 2, `--rate "10mb/s" could mean bits or bytes: write 10Mbit/s or 10MB/s`)
	r.refuse("attach eth0 --rate 5/s --rate 1Mbit/s", 2, "--rate is given twice")
	r.refuse("attach eth0 --rate 5/s --policy bad.yaml", 2, "one or the other")
	r.refuse("attach eth0 --policy bad.yaml", 2, "bad.yaml:4:", "10Mbit/s")
	r.refuse("attach eth0 --xdp fast", 2, `"fast"`, "native")
	r.refuse("attach free eth9 --rate 5/s", 1, "eth9")
	r.refuse("attach free taken --rate 5/s", 1, "taken", "someone_else")
	r.refuse("attach tun0 --xdp native --rate 5/s", 1, "tun0", "no native XDP")
	r.refuse("attach eth0 --rate 5/s --bpffs "+r.dir, 1, r.dir)
	r.refuse("attach", 2, "IFACE")
	r.refuse("apply bad.yaml", 2, "bad.yaml:4:")
	r.refuse("apply absent.yaml", 2, "absent.yaml")
	r.refuse("set", 2, "--rate")
	r.refuse("set --slices 5", 2, "sliding-window")
	r.refuse("set dns --rate 5/s", 2, `"dns"`)
	r.refuse("set --speed 5", 2, "--speed")
	r.refuse("detach free", 1, "free")
	r.refuse("atach eth0 --rate 5/s", 2, `the nearest is "attach"`)
	r.refuse("replay damaged.pcap --rate 5/s", 2, "damaged.pcap")
	r.wantRefusal("with no privileges", r.unprivileged("attach eth0 --rate 5/s"), 1, "CAP_")

	if after := r.run("policy"); after != before || len(r.status().Interfaces) != 1 {
		t.Errorf("the limiter changed: %+v\n%s", r.status().Interfaces, after)
	}
	r.wantAdmitted(0, "198.51.100.1", 53)
	r.wantAdmitted(10, "198.51.100.2", 53)
}

// unprivileged runs a command line with no capabilities.
func (r *rig) unprivileged(line string) testbed.Result {
	args := append([]string{"--bounding-set=-all", "--inh-caps=-all", testbed.Binary(r.t)}, strings.Fields(line)...)
	cmd := r.server.Command("setpriv", args...)
	cmd.Dir, cmd.Env = r.dir, r.server.Environ()
	return testbed.Finish(r.t, cmd)
}

// "ip netns exec" mounts a /sys of its own, which goes when the command ends.
func TestAttachRefusesABPFFSThatWouldNotLast(t *testing.T) {
	r := newRig(t)
	cmd := r.server.Command("unshare", "--mount", "sh", "-c", `mount -t sysfs sysfs /sys && exec "$0" attach eth0 --rate 5/day`, testbed.Binary(t))
	cmd.Env = testbed.Environ()
	r.wantRefusal("in a private /sys", testbed.Finish(t, cmd), 1, "--bpffs", "nsenter --net")
	r.wantAdmitted(sent, "198.51.100.1", 53)
}

func TestStateInAFolderOfItsOwn(t *testing.T) {
	r := newRig(t)
	r.refuse("attach eth0 --rate 5/day --bpffs absent", 1, "is not on a BPF file system")
	folder := " --bpffs " + r.server.BPFFS + "/mine/"
	r.run("attach eth0 --rate 5/day" + folder)
	r.wantAdmitted(5, "198.51.100.1", 53)
	r.refuse("detach", 3, "pinned elsewhere filters eth0", "--bpffs")
	r.server.Exec(t, "ip link add eth1 type veth peer name peer1")
	r.refuse("attach eth0 --rate 5/day", 1, "pinned elsewhere filters eth0", "--bpffs")
	r.refuse("attach eth1 --rate 5/day", 1, "one limiter")
	r.run("detach" + folder)
	r.refuse("detach", 3, "nothing is attached: start with")
}

func TestConcurrentCommandsLoseNoChange(t *testing.T) {
	const each = 5
	r := newRig(t)
	var lines []string
	for i := range each {
		lines = append(lines, "attach eth0 --rate 10/day", fmt.Sprintf("deny 198.51.100.%d", i), fmt.Sprintf("ban 203.0.113.%d", i), "status")
	}
	r.run(lines[0])
	var commands sync.WaitGroup
	for _, line := range lines {
		commands.Go(func() {
			if result := r.try(line); result.Status != 0 {
				t.Errorf("%s: %+v", line, result)
			}
		})
	}
	commands.Wait()
	if denied, banned := r.run("policy"), r.run("bans"); strings.Count(denied, "198.51.100.") != each || strings.Count(banned, "203.0.113.") != each {
		t.Errorf("want %d of each:\n%s%s", each, denied, banned)
	}
	r.run("detach")
	left, err := os.ReadDir(r.server.BPFFS + "/xdplimit")
	if len(left) != 0 {
		t.Errorf("detach left %v, %v", left, err)
	}
}

func TestAttachSaysThatTheLimiterOnlyObserves(t *testing.T) {
	t.Parallel()
	server, _ := testbed.Pair(t)
	server.Run(t, "attach", "eth0", "--capacity", "auto", "--mode", "observe")
	if got := server.Try(t, "attach", "eth0", "--capacity", "auto"); !strings.Contains(got.Stderr, "The mode is observe") {
		t.Errorf("got %+v", got)
	}
}
