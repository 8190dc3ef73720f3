package fleet_test

import (
	"slices"
	"strings"
	"testing"
)

func (r *rig) runReleased(args ...string) string {
	r.t.Helper()
	return r.operator.RunReleased(r.t, append([]string{"fleet", "--redis", r.url}, args...)...)
}

func TestRedisDataOfTheLastReleaseIsReadWhole(t *testing.T) {
	t.Parallel()
	r := newRig(t, noLimits)
	file := r.write(perRule + "allow: [203.0.113.9]\ndeny: [{file: " + r.write("203.0.113.0/28\n2001:db8:1::/48\n") + "}]")
	applied := r.runReleased("apply", file)
	r.runReleased("ban", "198.51.100.1", "198.51.100.2", "2001:db8:2::1", "--for", "-1")
	r.runReleased("unban", "198.51.100.2")
	r.runReleased("apply", r.write("deny: [203.0.113.100]"), "--confirm-within", "10m")

	r.start(r.servers[0])
	s, status := r.servers[0], r.status()
	if status.Pending == nil || !strings.Contains(applied, "policy "+status.Policy) {
		t.Fatalf("the last release applied\n%s\nand the fleet is %+v", applied, status)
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
