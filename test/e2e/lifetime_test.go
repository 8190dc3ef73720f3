package e2e_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/maps"
)

func (r *rig) folder() (folder loader.Folder) {
	r.server.In(r.t, func() (err error) {
		folder, err = loader.Locate(r.server.BPFFS)
		return err
	})
	return folder
}

func (r *rig) pins() []string {
	names, _ := r.folder().Names("") // none, if there is no folder
	return names
}

// outdate makes the running program seem to come from another binary.
func (r *rig) outdate() {
	testbed.Check(r.t, maps.PutJSON(r.folder().Pins, "build", loader.Build{Object: "another", Structs: r.folder().Build().Structs}))
}

// outdateStructs makes it seem to come from one whose derived maps are different, too.
func (r *rig) outdateStructs() {
	testbed.Check(r.t, errors.Join(
		maps.PutJSON(r.folder().Pins, "build", loader.Build{Object: "another", Structs: "others"}),
		maps.PutJSON(r.folder().Pins, "cpus", "of another size"), r.folder().Remove("direct_generation_pairs")))
}

// attachment returns the IDs of the program that eth0's driver has, and of the one that this calls.
func (r *rig) attachment() (entry, called ebpf.ProgramID) {
	r.t.Helper()
	device, err := r.server.Netlink.LinkByName("eth0")
	testbed.Check(r.t, err)
	pinned, err := link.LoadPinnedLink(r.folder().Path(fmt.Sprint("link_", device.Attrs().Index)), nil)
	testbed.Check(r.t, err)
	defer pinned.Close()
	info, err := pinned.Info()
	testbed.Check(r.t, err)
	if device.Attrs().Xdp.ProgId != uint32(info.Program) {
		r.t.Fatalf("eth0 runs program %d, and its pinned link has %d", device.Attrs().Xdp.ProgId, info.Program)
	}
	programs, err := r.folder().Get("programs")
	testbed.Check(r.t, err)
	defer programs.Close()
	testbed.Check(r.t, programs.Lookup(uint32(0), &called))
	return info.Program, called
}

// service is an agent that runs in the background.
type service struct {
	*lab.Cmd
	rig *rig
	log string
}

func (r *rig) startService(args string) *service {
	r.t.Helper()
	return r.startAgent(r.server.Xdplimit(r.t, strings.Fields("agent "+args)...))
}

func (r *rig) startAgent(cmd *lab.Cmd) *service {
	r.t.Helper()
	log, err := os.CreateTemp(r.dir, "agent")
	testbed.Check(r.t, err)
	defer log.Close()
	s := &service{cmd, r, log.Name()}
	s.Dir, s.Stderr = r.dir, log
	testbed.Check(r.t, s.Start())
	r.t.Cleanup(func() { s.stop(syscall.SIGKILL) })
	testbed.Eventually(r.t, "the agent to be ready", func() bool { return strings.Contains(s.logged(), "msg=ready") })
	return s
}

func (s *service) logged() string {
	text, err := os.ReadFile(s.log)
	testbed.Check(s.rig.t, err)
	return string(text)
}

func (s *service) stop(signal syscall.Signal) {
	if s.Process.Signal(signal) == nil {
		_ = s.Wait() // an error that only repeats the signal
	}
}

// floodFrom keeps datagrams from one source coming at port 53.
func (r *rig) floodFrom(source string) *testbed.Running {
	packet := r.client.UDP(r.server.Host, 53)
	packet.Source = netip.MustParseAddr(source)
	return r.client.StartFlood(r.t, lab.Flood{Packet: packet, Rate: 2000, For: 5 * time.Minute})
}

func TestRestartKillAndUpgradeUnderTrafficMissNoPacket(t *testing.T) {
	r := newRig(t)
	r.write("p.yaml", `
rules:
  - {name: guarded, ports: [54], limits: [1/day], ban: {after: 5, within: 1h, for: 1h}}
  - {name: default, ports: [53], limits: [10/day]}`)
	const args = "eth0 --policy p.yaml --listen off"
	agent := r.startService(args)
	r.run("ban 198.51.100.2 --for 1h")
	r.wantAdmitted(1, "198.51.100.3", 54)
	r.wantAdmitted(10, "198.51.100.1", 53)
	flood := r.floodFrom("198.51.100.1")
	firstEntry, program := r.attachment()

	for _, event := range []struct {
		name     string
		happen   func()
		upgrades bool
	}{
		{"a restart", func() { agent.stop(syscall.SIGTERM); agent = r.startService(args) }, false},
		{"a kill", func() { agent.stop(syscall.SIGKILL); agent = r.startService(args) }, false},
		{"a newer agent", func() { agent.stop(syscall.SIGTERM); r.outdate(); agent = r.startService(args) }, true},
		{"a newer attach", func() { agent.stop(syscall.SIGKILL); r.outdate(); r.run("attach eth0") }, true},
		{"an attach with other structs", func() { r.outdateStructs(); r.run("attach eth0") }, true},
		{"an agent with other structs", func() { r.outdateStructs(); r.startService(args).stop(syscall.SIGKILL) }, true},
	} {
		event.happen()
		entryNow, programNow := r.attachment()
		if entryNow != firstEntry || (programNow != program) != event.upgrades {
			t.Errorf("%s changed the entry %d and program %d to %d and %d", event.name, firstEntry, program, entryNow, programNow)
		}
		program = programNow
	}

	flooded := flood.Stop()
	if got := r.sinks[53].Take().Total(); got != 0 {
		t.Errorf("%d packets of the flood got through", got)
	}
	if got, want := r.status().Rules[1].Dropped.Packets, sent-10+flooded; got != want {
		t.Errorf("%d drops were counted, want %d", got, want)
	}
	r.run("bans", "198.51.100.2", "198.51.100.3")
	r.wantAdmitted(0, "198.51.100.2", 53)
	r.run("detach") // with the agent dead
	r.wantAdmitted(sent, "198.51.100.1", 53)
}

func TestDetachWorksOnAnotherLayoutAndOnDamage(t *testing.T) {
	r := newRig(t)
	r.server.Exec(t, "ip link add taken up type veth peer name free")
	r.occupy("taken")
	layout := fmt.Sprint("layout_", loader.Layout)
	for _, c := range []struct {
		damage func(f loader.Folder) error
		says   string
	}{
		{func(f loader.Folder) error { return os.Rename(f.Path(layout), f.Path("layout_999")) }, "999"},
		{func(f loader.Folder) error { return f.Remove("counters") }, "damaged"},
		{func(f loader.Folder) error { return maps.RemoveAll(f.Pins, "manifest_", nil) }, "damaged"},
		{func(f loader.Folder) error { return maps.PutJSON(f.Pins, "direct_root", "rubbish") }, "damaged"},
	} {
		r.run("attach eth0 --rate 10/day")
		testbed.Check(t, c.damage(r.folder()))
		for _, line := range []string{"status", "set --rate 5/s", "attach eth0 --rate 5/s"} {
			r.refuse(line, 1, c.says, "xdplimit detach")
		}
		r.wantAdmitted(10, "198.51.100.1", 53)
		r.run("detach")
		r.wantAdmitted(sent, "198.51.100.1", 53)
		if pins := r.pins(); len(pins) != 0 {
			t.Errorf("detach left %v", pins)
		}
	}
	if taken, err := r.server.Netlink.LinkByName("taken"); err != nil || !taken.Attrs().Xdp.Attached {
		t.Errorf("someone else's program has gone: %v", err)
	}
}

// withCapabilities runs a command line with these capabilities and no others.
func (r *rig) withCapabilities(capabilities []string, line string) testbed.Result {
	bounds := "--bounding-set=-all,+" + strings.ToLower(strings.ReplaceAll(strings.Join(capabilities, ",+"), "CAP_", ""))
	cmd := r.server.Command("setpriv", append([]string{bounds, "--inh-caps=-all", testbed.Binary(r.t)}, strings.Fields(line)...)...)
	cmd.Dir, cmd.Env = r.dir, r.server.Environ()
	return testbed.Finish(r.t, cmd)
}

func TestDocumentedCapabilitiesAreEnoughAndEachIsNeeded(t *testing.T) {
	r := newRig(t)
	r.write("before.yaml", policyBefore)
	documented := []string{"CAP_BPF", "CAP_NET_ADMIN", "CAP_PERFMON"}
	for i, missing := range documented {
		rest := slices.Delete(slices.Clone(documented), i, i+1)
		r.wantRefusal("without "+missing, r.withCapabilities(rest, "attach eth0 --rate 10/day"), 1, missing)
	}
	run := func(lines ...string) {
		t.Helper()
		for _, line := range lines {
			if result := r.withCapabilities(documented, line); result.Status != 0 {
				t.Fatalf("%s: %+v", line, result)
			}
		}
	}
	run("attach eth0 --rate 10/day")
	r.wantAdmitted(10, "198.51.100.1", 53)
	for i, missing := range documented { // a running limiter may need less, but a refusal must still name it
		for _, line := range []string{"status", "set --rate 11/day", "ban 198.51.100.7", "why 198.51.100.7"} {
			if result := r.withCapabilities(slices.Delete(slices.Clone(documented), i, i+1), line); result.Status != 0 {
				r.wantRefusal(line+" without "+missing, result, 1, missing)
			}
		}
	}
	r.outdate()
	run("attach eth0", "status", "set --rate 5/day", "apply before.yaml --confirm-within 1h", "confirm", "policy",
		"deny 198.51.100.8", "ban 198.51.100.6", "bans", "unban 198.51.100.6", "shed low", "why 198.51.100.1", "top --once", "detach")
	r.wantAdmitted(sent, "198.51.100.1", 53)
}

// Readers take no lock, so they meet every step of the others' work.
func TestAttachDetachEditsAndReadersAtOnce(t *testing.T) {
	r := newRig(t)
	r.write("before.yaml", policyBefore)
	r.write("after.yaml", policyAfter)
	r.run("attach eth0 --policy before.yaml")
	pins := len(r.pins())
	var commands sync.WaitGroup
	for _, lines := range [][]string{
		{"apply after.yaml", "apply before.yaml"}, {"detach", "attach eth0 --policy before.yaml"}, {"attach eth0 --policy after.yaml"},
		{"ban 198.51.100.6", "unban 198.51.100.6"}, {"shed low", "shed off"}, {"deny 198.51.100.8"},
		{"status", "status --json", "policy"}, {"policy", "bans", "why 198.51.100.1"},
	} {
		commands.Go(func() {
			for _, line := range slices.Repeat(lines, 5) {
				if result := r.try(line); result.Status != 0 && result.Status != 3 {
					t.Errorf("%s: %+v", line, result)
				}
			}
		})
	}
	commands.Wait()
	for _, line := range []string{"attach eth0 --policy before.yaml", "unban 198.51.100.6", "shed off"} {
		r.run(line)
	}
	r.wantAdmitted(0, "198.51.100.1", 53)
	r.wantAdmitted(sent, "198.51.100.3", 53)
	if got := r.pins(); len(got) != pins {
		t.Errorf("there were %d pins, and are now %v", pins, got)
	}
}
