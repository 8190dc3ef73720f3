package e2e_test

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// Two policies that share one limit, and differ in every kind of table.
const (
	policyBefore = `
deny: [198.51.100.1]
rules:
  - {name: steady, from: [198.51.100.9], limits: [{rate: 1/day, sources: 100}]}
  - {name: old, from: [198.51.100.2], ports: [53], action: drop}
  - {name: minor, from: [198.51.100.5], priority: low, limits: [{rate: 1k/s, sources: 100}]}`
	policyAfter = `
deny: [198.51.100.3]
rules:
  - {name: new, from: [198.51.100.4], ports: [53, 54], action: drop}
  - {name: steady, from: [198.51.100.9], limits: [{rate: 1/day, sources: 100}]}
  - {name: minor, from: [198.51.100.5], limits: [{rate: 1k/s, sources: 200}]}`
)

// victim is a command to kill at every step.
type victim struct {
	command string
	// reset leads to the state before the command, from the one after it.
	reset []string
	// outdated makes the running program seem another build's.
	outdated bool
	// lapses says that a kill may leave the interface unfiltered: the kernel
	// cannot change its XDP mode in one step.
	lapses bool
}

func TestKilledCommandLeavesTheOldOrTheNewState(t *testing.T) {
	t.Parallel()
	for name, v := range map[string]victim{
		"first attach": {command: "attach eth0 --policy before.yaml", reset: []string{"detach"}},
		"join":         {command: "attach eth0", reset: []string{"attach spare", "detach eth0"}},
		"upgrade":      {command: "attach eth0", outdated: true},
		"XDP mode":     {command: "attach eth0 --xdp generic", reset: []string{"attach eth0 --xdp native"}, lapses: true},
		"detach one":   {command: "detach eth0", reset: []string{"attach eth0 spare"}},
		"detach all":   {command: "detach", reset: []string{"attach eth0 --policy before.yaml"}},
		"apply":        {command: "apply after.yaml", reset: []string{"apply before.yaml"}},
		"unconfirmed":  {command: "deny 198.51.100.6 --confirm-within 1h", reset: []string{"confirm", "apply before.yaml"}},
		"confirm":      {command: "confirm", reset: []string{"apply before.yaml", "apply after.yaml --confirm-within 1h"}},
		"set":          {command: "set minor --rate 100M/s", reset: []string{"apply before.yaml"}},
		"allow":        {command: "allow 198.51.100.1", reset: []string{"apply before.yaml"}},
		"shed":         {command: "shed low", reset: []string{"shed off"}},
		"ban":          {command: "ban 198.51.100.6 198.51.100.7 --for 1h", reset: []string{"unban 198.51.100.6 198.51.100.7"}},
		"unban":        {command: "unban 198.51.100.6", reset: []string{"ban 198.51.100.6 --for 1h"}},
	} {
		t.Run(name, func(t *testing.T) { newRig(t).killAtEveryStep(v) })
	}
}

func (r *rig) killAtEveryStep(v victim) {
	r.server.Exec(r.t, "ip link add spare up type veth peer name spare-peer")
	r.write("before.yaml", policyBefore)
	r.write("after.yaml", policyAfter)
	look := r.observer()
	reset := func() {
		for _, line := range v.reset {
			r.run(line)
		}
		if v.outdated {
			r.outdate()
		}
	}
	r.run("attach eth0 --policy before.yaml")
	reset()
	before, pins := look(), len(r.pins())
	r.run(v.command)
	after := look()
	if before == after {
		r.t.Fatalf("%s changes nothing that the test can see: %+v", v.command, before)
	}

	for step := 1; ; step++ {
		reset()
		if got := r.pins(); len(got) != pins {
			r.t.Fatalf("a kill at step %d left litter that later commands keep: %v", step-1, got)
		}
		if !r.killAfter(step, v.command) {
			if r.t.Logf("killed at %d steps", step-1); step == 1 {
				r.t.Error("the tracer saw no change")
			}
			return
		}
		if got := look(); got != before && got != after && (!v.lapses || got.limiter != "") {
			r.t.Fatalf("killed at step %d:\n%+v\nwant the old\n%+v\nor the new\n%+v", step, got, before, after)
		}
		// Only a detach that had got to its end may find nothing to do.
		if again := r.try(v.command); again.Status != 0 && (!strings.HasPrefix(v.command, "detach") || look() != after) {
			r.t.Fatalf("after a kill at step %d, the command gives %+v", step, again)
		}
		if got := look(); got != after {
			r.t.Fatalf("killed at step %d and repeated:\n%+v\nwant\n%+v", step, got, after)
		}
	}
}

// sight is what the limiter says of itself, and what it does to packets.
type sight struct {
	limiter string // empty if it is on no interface
	arrived string
}

func (r *rig) observer() func() sight {
	sink := r.server.Listen(r.t, 53)
	wire, err := r.client.Wire("eth0")
	testbed.Check(r.t, err)
	r.t.Cleanup(wire.Close)
	var probes [][]byte
	packet := r.client.UDP(r.server.Host, 53)
	for _, host := range []byte{1, 2, 3, 4, 5, 6, 7, 9} {
		packet.Source = netip.AddrFrom4([4]byte{198, 51, 100, host})
		probes = append(probes, packet.Bytes())
	}
	return func() sight {
		// The first round empties the steady rule's bucket, if it is new.
		testbed.Check(r.t, wire.Send(probes...))
		sink.Take()
		testbed.Check(r.t, wire.Send(probes...))
		return sight{r.describeLimiter(), fmt.Sprint(slices.SortedFunc(maps.Keys(sink.Take()), netip.Addr.Compare))}
	}
}

func (r *rig) describeLimiter() (text string) {
	r.server.In(r.t, func() error {
		limiter, err := control.Open(r.server.BPFFS)
		var status *control.Status
		if err == nil {
			defer limiter.Close()
			status, err = limiter.Status()
		}
		if errors.Is(err, control.ErrNotAttached) {
			return nil
		} else if err != nil {
			return err
		}
		for _, i := range status.Interfaces {
			if !i.Gone {
				text += fmt.Sprint(i.Name, " ", i.XDP, ", ")
			}
		}
		if text == "" {
			return nil
		}
		text += fmt.Sprintf("shed %q, pending %t, outdated %t, bans", status.Shed, !status.ConfirmBy.IsZero(), status.Outdated)
		bans, err := limiter.Bans()
		for _, ban := range bans {
			text += " " + ban.Source.String()
		}
		return err
	})
	if text != "" {
		text += "\n" + r.run("policy")
	}
	return text
}
