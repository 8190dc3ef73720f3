package e2e_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sort"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader"
)

// upgradePolicy has every kind of table.
const upgradePolicy = `
deny: [{file: feed.txt}]
allow: [198.51.100.20]
rules:
  - {name: default, ports: [53], limits: [{rate: 10/day, sources: 100}]}
  - {name: guarded, ports: [54], limits: [{rate: 1/day, sources: 100}], ban: {after: 5, within: 1h, for: 1h}}
  - {name: narrow, ports: [62], limits: [{rate: 1/day, sources: 100, ipv6_prefix: 128}], ban: {after: 5, within: 1h, for: 1h}}
  - {name: sliding, ports: [55], limits: [{rate: 50/day, algorithm: sliding-window, sources: 100}]}
  - {name: one-sliding, ports: [56], limits: [{per: rule, rate: 50/day, algorithm: sliding-window}]}
  - {name: bytes, ports: [57], limits: [{rate: 3kB/day, sources: 100}]}
  - {name: subnet, ports: [58], limits: [{per: subnet, rate: 10/day, sources: 100}]}
  - {name: shared, ports: [59], limits: [{per: rule, rate: 10/day}]}
  - {name: watched, ports: [60], mode: observe, limits: [{rate: 1/day, sources: 100}]}
  - {name: minor, ports: [61], priority: low, limits: [{rate: 1k/s, sources: 100}]}`

const (
	flooder  = "198.51.100.1"
	offender = "198.51.100.3"
	// offender6 shares no /64 with the hosts.
	offender6 = "2001:db8:0:77::1"
)

func newReleasedRig(t *testing.T, release testbed.Release) *rig {
	r := newRig(t)
	r.release = release
	return r
}

// fromEachRelease runs a test for each release, in parallel.
func fromEachRelease(t *testing.T, test func(*testing.T, *rig)) {
	t.Parallel()
	testbed.EachRelease(t, func(t *testing.T, release testbed.Release) { test(t, newReleasedRig(t, release)) })
}

// released runs a command line with the release's binary.
func (r *rig) released(line string) string {
	r.t.Helper()
	cmd := r.server.Released(r.t, r.release, strings.Fields(line)...)
	cmd.Dir = r.dir
	result := testbed.Finish(r.t, cmd)
	if result.Status != 0 {
		r.t.Fatalf("released %s: %+v", line, result)
	}
	return result.Stdout
}

func (r *rig) writeUpgradePolicy() {
	r.write("feed.txt", "198.51.100.10\n203.0.113.0/24\n2001:db8:0:66::/64\n")
	r.write("p.yaml", upgradePolicy)
}

// earnState leaves bans of both kinds, and debts.
func (r *rig) earnState() {
	r.released("ban 198.51.100.2 --for 1h")
	r.wantAdmitted(1, offender, 54)
	r.wantAdmitted(10, flooder, 53)
}

// wantFiltering holds for either program.
func (r *rig) wantFiltering() {
	r.t.Helper()
	for _, source := range []string{flooder, "198.51.100.2", "198.51.100.10"} {
		r.wantAdmitted(0, source, 53)
	}
	r.wantAdmitted(sent, "198.51.100.20", 53)
}

func (r *rig) wantNoLitter() {
	r.t.Helper()
	folders, err := os.ReadDir(filepath.Join(r.server.BPFFS, "xdplimit"))
	testbed.Check(r.t, err)
	old := func(pin string) bool { return pin == "root" || pin == "upgrading" || strings.HasPrefix(pin, "table_") }
	if len(folders) > 1 || slices.ContainsFunc(r.pins(), old) {
		r.t.Errorf("the upgrade left the folders %v, and the pins %v", folders, r.pins())
	}
}

// kept is what the two versions' status must agree on.
type kept struct {
	statusJSON
	Hash    string `json:"policy_hash"`
	Shed    string `json:"shed"`
	Drifted bool   `json:"drifted"`
	Origin  struct{ Kind, Name, Hash string }
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	testbed.Check(t, json.Unmarshal([]byte(text), &value))
	return value
}

func TestUpgradeFromEachReleaseKeepsEverythingUnderTraffic(t *testing.T) {
	t.Parallel()
	const args = "eth0 --policy p.yaml --listen off"
	for name, upgrade := range map[string]func(*rig){
		"by attach":    func(r *rig) { r.run("attach eth0", "upgraded in place") },
		"by the agent": func(r *rig) { r.startService(args).stop(syscall.SIGTERM) },
	} {
		t.Run(name, func(t *testing.T) { fromEachRelease(t, func(t *testing.T, r *rig) { keepEverything(t, r, upgrade) }) })
	}
}

func keepEverything(t *testing.T, r *rig, upgrade func(*rig)) {
	r.writeUpgradePolicy()
	r.server.Exec(t, "ip link add spare up type veth peer name spare-peer")
	r.released("attach eth0 --policy p.yaml")
	r.released("attach spare --xdp generic")
	r.released("deny 198.51.100.11")
	r.released("shed low")
	r.earnState()
	r.wantAdmitted(1, offender6, 54)
	r.wantAdmitted(1, offender6, 62)
	for port, want := range map[uint16]int{55: sent, 56: sent, 57: sent, 60: sent} {
		r.wantAdmitted(want, flooder, port)
	}
	sharedPorts := []uint16{58, 59}
	for _, port := range sharedPorts {
		if got := r.admitted(flooder, port); got < 5 {
			t.Fatalf("the shared bucket of port %d admitted only %d", port, got)
		}
	}
	r.refuse("status", 1, "another version", "xdplimit attach eth0")
	r.refuse("set --rate 5/s", 1, "xdplimit attach eth0")
	r.refuse("attach eth0 --dry-run", 1, "dry run")
	before := decode[kept](t, r.released("status --json"))

	flood := r.floodFrom(flooder)
	upgrade(r)
	flooded := flood.Stop()

	if got := r.sinks[53].Take().Total(); got != 0 {
		t.Errorf("%d packets of the flood got through", got)
	}
	after := decode[kept](t, r.run("status --json"))
	if got, want := after.Rules[0].Dropped.Packets, before.Rules[0].Dropped.Packets+flooded; got != want {
		t.Errorf("%d drops were counted, want %d", got, want)
	}
	if after.Observed != before.Observed || after.Reasons["ban"] != before.Reasons["ban"] {
		t.Errorf("the counts were %+v, and are %+v", before, after)
	}
	// The flood and the link's own chatter have moved the rest.
	after.Rules[0], after.Passed, after.Dropped, after.Reasons = before.Rules[0], before.Passed, before.Dropped, before.Reasons
	if diff := cmp.Diff(before, after, cmp.AllowUnexported(kept{})); diff != "" {
		t.Errorf("-before +after:\n%s", diff)
	}
	r.wantFiltering()
	for port, want := range map[uint16]int{55: 10, 56: 10, 57: 10, 61: 0} {
		r.wantAdmitted(want, flooder, port)
	}
	// A stranger may use more of a small shared bucket than the half that it had, but not that half anew.
	for _, port := range sharedPorts {
		if got := r.admitted(flooder, port); got > 5 {
			t.Errorf("the shared bucket of port %d admitted %d more", port, got)
		}
	}
	r.wantAdmitted(0, "198.51.100.11", 53)
	r.run("why 203.0.113.77 --port 53", "drop (deny)")
	r.run("why 2001:db8:0:66::7 --port 53", "drop (deny)")
	r.wantAdmitted(10, "198.51.100.4", 53)
	r.run("bans", "198.51.100.2", offender, "2001:db8:0:77::/64")
	r.run("vouch 198.51.100.5", "vouched for")
	r.run("why "+offender+" --port 54 --protocol udp", "ban")
	r.run("why "+offender6+" --port 54 --protocol udp", "ban")
	r.run("why "+offender6+" --port 62 --protocol udp", "drop (ban)")
	if r.release == testbed.FirstRelease { // which banned a whole /64, whatever the limit's prefix
		r.run("why "+offender6+"0 --port 62 --protocol udp", "drop (ban)")
	}
	r.wantNoLitter()
}

func TestUpgradeKeepsKnownSourcesAndOpenConnections(t *testing.T) {
	fromEachRelease(t, keepSourcesAndConnections)
}

func keepSourcesAndConnections(t *testing.T, r *rig) {
	r.write("p.yaml", "rules: [{name: dns, ports: [53], limits: [{per: rule, rate: 1k/s}]}, {name: closed, action: drop}]")
	r.released("attach eth0 --policy p.yaml")
	var listener net.Listener
	var dialed net.Conn
	r.client.In(t, func() (err error) { listener, err = net.Listen("tcp", ":40000"); return err })
	defer listener.Close()
	r.server.In(t, func() (err error) { dialed, err = net.Dial("tcp", "192.0.2.2:40000"); return err })
	defer dialed.Close()
	accepted, err := listener.Accept()
	testbed.Check(t, err)
	defer accepted.Close()
	// Both releases know a source that they have seen twice, a second apart.
	known := []string{"198.51.100.5", "198.51.100.6", offender6}
	for range 2 {
		for _, source := range known {
			r.wantAdmitted(sent, source, 53)
		}
		time.Sleep(1100 * time.Millisecond)
	}

	r.run("attach eth0")
	for _, source := range append(known, "198.51.100.7") {
		packet := r.client.UDP(r.server.Host, 53)
		if packet.Source = netip.MustParseAddr(source); packet.Source.Is6() {
			packet.Destination = r.server.IPv6
		}
		r.client.Blast(t, lab.Flood{Packet: packet, Count: 1})
	}
	if ranks := r.ranks(); ranks["known"] != 3 || ranks["stranger"] != 1 {
		t.Errorf("the packets were ranked %v, want 3 known and 1 stranger", ranks)
	}
	_, err = accepted.Write([]byte("the peer speaks first"))
	testbed.Check(t, err)
	testbed.Check(t, dialed.SetReadDeadline(time.Now().Add(30*time.Second)))
	_, err = dialed.Read(make([]byte, 1))
	testbed.Check(t, err)
}

func (r *rig) ranks() map[string]int {
	ranks := map[string]int{}
	r.server.In(r.t, func() error {
		m, err := r.folder().Open()
		if err != nil {
			return err
		}
		defer m.Close()
		pressure, err := m.Pressure()
		for rank, outcomes := range pressure.Ranks {
			ranks[fmt.Sprint(rank)] = int(outcomes.Admitted + outcomes.Refused)
		}
		return err
	})
	return ranks
}

func TestUpgradeKeepsAPendingChange(t *testing.T) {
	t.Parallel()
	for _, within := range []string{"1h", "3s", "1s"} {
		t.Run(within, func(t *testing.T) { fromEachRelease(t, func(t *testing.T, r *rig) { keepPendingChange(t, r, within) }) })
	}
}

func keepPendingChange(t *testing.T, r *rig, within string) {
	type times struct {
		ConfirmBy time.Time `json:"confirm_by"`
		UndoneAt  time.Time `json:"undone_at"`
	}
	r.writeUpgradePolicy()
	r.released("attach eth0 --policy p.yaml")
	r.earnState()
	r.write("next.yaml", "deny: [198.51.100.12]\nrules: [{name: default, ports: [53], limits: [{rate: 5/day, burst: 10, sources: 100}]}]")
	r.released("apply next.yaml --confirm-within " + within)
	if within == "1s" { // it is rolled back before the upgrade
		testbed.Eventually(t, "the rollback", func() bool { return !decode[times](t, r.released("status --json")).UndoneAt.IsZero() })
	}
	before := decode[times](t, r.released("status --json"))
	r.run("attach eth0")
	if within != "1h" {
		testbed.Eventually(t, "the rollback", func() bool { return !decode[times](t, r.run("status --json")).UndoneAt.IsZero() })
		r.wantFiltering()
		r.wantAdmitted(10, "198.51.100.12", 53)
		r.run("bans", offender)
		return
	}
	if after := decode[times](t, r.run("status --json")); after.ConfirmBy.Sub(before.ConfirmBy).Abs() > time.Second {
		t.Errorf("the deadline moved from %s to %s", before.ConfirmBy, after.ConfirmBy)
	}
	r.run("confirm")
	r.wantAdmitted(0, "198.51.100.12", 53)
	r.wantAdmitted(0, flooder, 53)
}

func TestDetachWorksOnEachReleasesState(t *testing.T) { fromEachRelease(t, detachRelease) }

func detachRelease(t *testing.T, r *rig) {
	r.server.Exec(t, "ip link add spare up type veth peer name spare-peer")
	r.released("attach eth0 spare --rate 10/day")
	r.run("doctor eth0", "another version")
	r.run("detach spare", "spare: detached")
	r.wantAdmitted(10, flooder, 53)
	r.run("detach", "eth0: detached")
	r.wantAdmitted(sent, flooder, 53)
	if pins := r.pins(); len(pins) != 0 {
		t.Errorf("detach left %v", pins)
	}
}

var everyStep = flag.Bool("every-step", false, "kill the upgrade at each of the steps that only fill or empty the staging folder, too")

// Each round loads two versions' programs, so it tries every step of the takeover, and of the rest those that the search for it meets.
func TestKilledUpgradeFiltersAndIsFinished(t *testing.T) {
	r := newReleasedRig(t, testbed.FirstRelease)
	r.writeUpgradePolicy()
	first := 1
	if !*everyStep {
		const mostSteps = 255
		first = sort.Search(mostSteps, func(step int) bool {
			_, pins := r.killUpgradeAt(step)
			return !slices.Contains(pins, "layout_1")
		})
	}
	// The number of a step can differ a little from one run to the next.
	for step, inTakeover := first, 0; ; step++ {
		killed, pins := r.killUpgradeAt(step)
		if slices.Contains(pins, loader.UpgradingPin) {
			inTakeover++
		} else if !killed || !*everyStep && !slices.Contains(pins, "layout_1") {
			if t.Logf("killed at steps %d to %d, %d of them in the takeover", first, step, inTakeover); inTakeover < 3 {
				t.Error("the takeover has more steps than that")
			}
			return
		}
	}
}

// killUpgradeAt returns the pins that the kill left.
func (r *rig) killUpgradeAt(step int) (killed bool, pins []string) {
	r.released("attach eth0 --policy p.yaml")
	r.earnState()
	killed = r.killAfter(step, "attach eth0")
	pins = r.pins()
	r.wantFiltering()
	r.run("attach eth0")
	r.wantFiltering()
	r.run("bans", "198.51.100.2", offender)
	if got, want := r.status().Rules[0].Dropped.Packets, 3*sent-10; got != want {
		r.t.Errorf("%d drops were counted, want %d", got, want)
	}
	r.wantNoLitter()
	if r.t.Failed() {
		r.t.Fatalf("after a kill at step %d", step)
	}
	r.run("detach")
	return killed, pins
}

// No socket or conntrack entry names this flow's peer, so only the pinned table knows of it.
func TestUpgradeKeepsAQuestionThatOnlyTheTableKnows(t *testing.T) {
	r := newReleasedRig(t, testbed.SecondRelease)
	r.write("p.yaml", "rules: [{name: closed, action: drop}]")
	r.released("attach eth0 --policy p.yaml")
	r.client.Listen(t, 443)
	question := r.server.UDP(r.client.Host, 443)
	r.server.Blast(t, lab.Flood{Packet: question, Count: 1})
	r.run("attach eth0", "upgraded in place")
	why := fmt.Sprintf("why 192.0.2.2 --to 192.0.2.1 --protocol udp --port %d --source-port ", question.SourcePort)
	r.run(why+"443", "pass (reply)")
	r.run(why+"444", "drop (action)")
}
