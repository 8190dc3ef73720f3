package fleet_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/integrations/fleet"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func (r *rig) runReleased(release testbed.Release, args ...string) string {
	r.t.Helper()
	return r.operator.RunReleased(r.t, release, append([]string{"fleet", "--redis", r.url}, args...)...)
}

func TestAFleetOfTheSecondReleaseIsUpgradedOneHostAtATime(t *testing.T) {
	t.Parallel()
	const release = testbed.SecondRelease
	r := newRig(t, noLimits)
	for _, s := range r.servers {
		s.release = release
	}
	upgrade := func(s *server) {
		s.kill()
		s.release = ""
		r.start(s)
	}
	inStep := func(bans int) {
		t.Helper()
		r.eventually("three hosts to run the fleet's policy", func() bool {
			s := r.status()
			return s.Policy != "" && s.Bans == bans && len(s.Hosts) == 3 &&
				!slices.ContainsFunc(s.Hosts, func(h fleet.Host) bool { return h.Drifted || h.Silent })
		})
	}
	r.start(r.servers...)
	r.runReleased(release, "apply", r.write(perRule+"deny: [{file: "+r.write("203.0.113.1\n2001:db8:1::/48\n")+"}]"))
	r.runReleased(release, "ban", "203.0.113.2", "203.0.113.3", "2001:db8:2::1", "--for", "-1")
	r.runReleased(release, "unban", "203.0.113.3")
	r.servers[0].RunReleased(t, release, "unban", "203.0.113.2")
	r.servers[2].RunReleased(t, release, "ban", "198.51.100.200", "10.0.0.1")

	upgrade(r.servers[0])
	inStep(2)
	r.wantHeard("203.0.113.2", true, false, false) // the upgrade repeats no change
	loadedRig(r).offer()

	// Both releases change the mixed fleet.
	r.runReleased(release, "ban", "203.0.113.4")
	r.run(0, "on 3 hosts", "ban", "203.0.113.5")
	r.run(0, "on 3 hosts", "apply", r.write(perRule+"deny: [203.0.113.1, 203.0.113.6]"))
	r.run(0, "on 3 hosts", "unban", "198.51.100.0/24")
	r.run(0, "on 3 hosts", "ban", "192.0.2.128/25", "--tag", "wide")
	r.run(0, "on 3 hosts", "ban", "198.51.100.1")
	r.wantHeard("192.0.2.130", nowhere...)
	r.redis.Do("FLUSHALL")
	inStep(6)
	if page := r.runReleased(release, "status"); !strings.Contains(page, "bans: 6") {
		t.Errorf("the release sees\n%s", page)
	}

	upgrade(r.servers[1])
	upgrade(r.servers[2])
	inStep(6)
	r.heardBy("192.0.2.130", nowhere...)
	r.wantHeard("198.51.100.200", everywhere...)
	r.wantHeard("203.0.113.3", everywhere...)
	r.wantHeard("10.0.0.1", true, true, false)
	for _, source := range []string{"203.0.113.1", "203.0.113.4", "203.0.113.5", "203.0.113.6", "198.51.100.1", "2001:db8:2::2"} {
		r.wantHeard(source, nowhere...)
	}
}

func TestAHostOfTheFirstReleaseKeepsItsPlaceInTheFleet(t *testing.T) {
	t.Parallel()
	r := newRig(t, noLimits)
	s := r.servers[0]
	s.release = testbed.FirstRelease
	r.start(s)
	r.runReleased(s.release, "apply", r.write("deny: [203.0.113.1]"))
	r.runReleased(s.release, "ban", "203.0.113.2", "203.0.113.3", "--for", "-1")
	s.RunReleased(t, s.release, "unban", "203.0.113.2")

	s.kill()
	s.release = ""
	r.start(r.servers...)
	r.heardBy("203.0.113.1", nowhere...)
	r.heardBy("203.0.113.3", nowhere...)
	r.wantHeard("203.0.113.2", true, false, false) // the upgrade repeats no change
}

func TestRedisDataOfEachReleaseIsReadWhole(t *testing.T) {
	t.Parallel()
	testbed.EachRelease(t, readRedisData)
}

func readRedisData(t *testing.T, release testbed.Release) {
	t.Parallel()
	r := newRig(t, noLimits)
	file := r.write(perRule + "allow: [203.0.113.9]\ndeny: [{file: " + r.write("203.0.113.0/28\n2001:db8:1::/48\n") + "}]")
	applied := r.runReleased(release, "apply", file)
	r.runReleased(release, "ban", "198.51.100.1", "198.51.100.2", "2001:db8:2::1", "--for", "-1")
	r.runReleased(release, "unban", "198.51.100.2")
	r.runReleased(release, "apply", r.write("deny: [203.0.113.100]"), "--confirm-within", "10m")

	r.start(r.servers[0])
	s, status := r.servers[0], r.status()
	if status.Pending == nil || !strings.Contains(applied, "policy "+status.Policy) {
		t.Fatalf("the release applied\n%s\nand the fleet is %+v", applied, status)
	}
	r.eventually("the host to run the pending policy", func() bool { return s.status().Hash == status.Pending.Policy })
	if bans := s.bans(); !slices.Equal(bans, []string{"198.51.100.1/32", "2001:db8:2::/64"}) {
		t.Errorf("the host has the bans %v", bans)
	}

	r.redis.Do("DEL", keys+"trial")
	r.start(r.servers[1])
	r.heardBy("2001:db8:1::1", true, false, true)
	r.wantHeard("203.0.113.15", true, false, true)
	r.wantHeard("203.0.113.9", everywhere...)
	if got := r.servers[1].status().Hash; got != status.Policy {
		t.Errorf("the host has policy %s, want %s", got, status.Policy)
	}
}
