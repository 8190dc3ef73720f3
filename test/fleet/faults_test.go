package fleet_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/internal/integrations/fleet"
	"github.com/xdplimit/xdplimit/internal/testing/redisbed"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// loadedRig has a fleet whose first host holds most of the budget, so that equal shares stand out.
func loadedRig(r *rig) *rig {
	r.t.Helper()
	r.offer(3, 0.1, 0.1)
	r.settles("the load came", 0.8, 0.1, 0.1)
	return r
}

func TestWithoutRedis(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		policy        string
		fail, restore func(*redisbed.Server)
		fallback      float64
	}{
		"killed, rule":   {perRule, (*redisbed.Server).Kill, (*redisbed.Server).Restart, third},
		"frozen, rule":   {perRule, (*redisbed.Server).Freeze, (*redisbed.Server).Thaw, third},
		"killed, source": {perSource, (*redisbed.Server).Kill, (*redisbed.Server).Restart, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := loadedRig(startRig(t, c.policy))
			c.fail(r.redis)
			r.settles("Redis failed", c.fallback, 0.1, 0.1)
			if shares := r.servers[0].status().Shares; c.policy == perRule && !(shares[0].Lapsed && (rates{shares[0].Fraction}).near(third)) {
				t.Errorf("status does not show the fallback: %+v", shares)
			}
			c.restore(r.redis)
			r.settles("Redis came back", 0.8, 0.1, 0.1)
			if warnings := strings.Count(r.servers[0].log(), "no exchange with Redis"); warnings != 1 {
				t.Errorf("the outage was logged %d times", warnings)
			}
		})
	}
}

func TestBeforeAnyContactAHostHasTheWholeLimit(t *testing.T) {
	t.Parallel()
	r := newRig(t, perRule)
	r.redis.Kill()
	r.launch(r.servers...)
	for _, s := range r.servers {
		r.eventually("the agent to miss Redis", func() bool { return strings.Contains(s.log(), "no exchange with Redis") })
	}
	r.offer(2, 2, 2)
	r.settles("the load came", 1, 1, 1)
	r.run(1, "connection refused", "status")
	r.redis.Restart()
	r.settles("Redis started", third, third, third)
}

func TestALimitMadeWithoutRedisIsSharedEqually(t *testing.T) {
	t.Parallel()
	r := startRig(t, noLimits)
	r.redis.Kill()
	r.servers[0].Run(t, "apply", r.write(perRule))
	r.offer(3, 0, 0)
	r.settles("the limit was made", third, 0, 0)
}

func TestOneHostFallsSilent(t *testing.T) {
	t.Parallel()
	for name, silence := range map[string]func(*server) (mend func()){
		"cut off": (*server).cutOff,
		"agent killed": func(s *server) func() {
			s.kill()
			return func() { s.rig.start(s) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := loadedRig(startRig(t, perRule))
			mend := silence(r.servers[0])
			r.offer(3, 3, 0.1)
			r.settles("a host fell silent", third, 2*third-0.1, 0.1)
			r.eventually("status to say so", func() bool { return strings.Contains(r.try("status").Stdout, "silent") })
			r.run(0, "on 2 of 3 hosts", "ban", "203.0.113.9")

			mend()
			r.settles("it came back", 0.45, 0.45, 0.1)
			r.run(0, "3 hosts", "status")
			if bans := r.servers[0].Run(t, "bans"); !strings.Contains(bans, "203.0.113.9") {
				t.Errorf("it missed a ban: %s", bans)
			}
		})
	}
}

func TestAFlushLosesNothing(t *testing.T) {
	t.Parallel()
	r := startRig(t, noLimits)
	r.run(0, "on 3 hosts", "apply", r.write(perRule+"deny: [203.0.113.1]"))
	r.run(0, "on 3 hosts", "ban", "203.0.113.2", "203.0.113.3")
	r.run(0, "on 3 hosts", "unban", "203.0.113.3")
	before := r.status()

	loadedRig(r).redis.Do("FLUSHALL")
	r.wantOneBucket("across a flush", 0.15, func() { r.exchanges(36) })
	r.eventually("the hosts to refill Redis", func() bool {
		after := r.status()
		return after.Policy == before.Policy && after.Bans == 1 && len(after.Hosts) == 3
	})

	r.servers[2].reboot()
	r.start(r.servers[2])
	r.heardBy("203.0.113.1", false, false, false)
	r.heardBy("203.0.113.2", false, false, false)
	r.heardBy("203.0.113.3", true, true, true)
}

// The hosts have drifted, so none has the fleet's list in its live policy, and no agent has them in memory.
func TestRedisAndAllAgentsRestartAfterChangesByHand(t *testing.T) {
	t.Parallel()
	r := startRig(t, noLimits)
	var many strings.Builder
	for i := range 600 {
		fmt.Fprintf(&many, "10.0.%d.%d\n", i/100, i%100*2)
	}
	r.run(0, "on 3 hosts", "apply", r.write("deny: [203.0.113.1]"))
	r.run(0, "on 3 hosts", "ban", "--file", r.write(many.String()), "--for", "1h")
	r.run(0, "on 3 hosts", "ban", "198.51.100.0/24", "--tag", "a tag", "--for", "-1")
	r.run(0, "on 3 hosts", "unban", "10.0.0.2")
	before, bans := r.status(), r.servers[0].bans()
	for _, s := range r.servers {
		s.Run(t, "deny", "203.0.113.9")
	}
	refilled := func() bool {
		after := r.status()
		return after.Policy == before.Policy && after.Bans == 600 && len(after.Hosts) == 3 &&
			!slices.ContainsFunc(after.Hosts, func(h fleet.Host) bool { return !h.Drifted })
	}

	r.redis.Kill()
	r.redis.Restart()
	r.eventually("the hosts to refill Redis", refilled)

	r.redis.Kill()
	for _, s := range r.servers {
		s.kill()
	}
	r.launch(r.servers...)
	r.eventually("an agent to miss Redis", func() bool { return strings.Contains(r.servers[0].log(), "no exchange with Redis") })
	r.redis.Restart()
	r.eventually("the new agents to refill Redis", refilled)

	r.servers[2].reboot()
	r.start(r.servers[2])
	r.heardBy("203.0.113.1", nowhere...)
	r.wantHeard("203.0.113.9", false, false, true)
	if got := r.servers[2].bans(); !slices.Equal(got, bans) {
		t.Errorf("a rebooted host has %d bans, which are not the %d from before", len(got), len(bans))
	}
}

func TestAnAgentWithoutRedisGivesTheWholeLimitBack(t *testing.T) {
	t.Parallel()
	r := startRig(t, perRule)
	s := r.servers[0]
	r.eventually("a share of a third", func() bool { return rates{s.status().Shares[0].Fraction}.near(third) })
	s.kill()
	r.url = ""
	r.launch(s)
	r.offer(2, 0, 0)
	r.settles("the host left the fleet", 1, 0, 0)
}

func TestAStrayRedisURLIsNotEchoed(t *testing.T) {
	t.Parallel()
	host, _ := testbed.Pair(t)
	const url = "redis://user:" + password + "@192.0.2.2"
	for _, line := range []string{
		url, "fleet " + url, "fleet status " + url, "fleet apply " + url, "fleet ban " + url, "agent " + url, "agent eth0 " + url,
		"agent eth0 -redis=" + url, "agent eth0 --fleet " + url, "agent eth0 --policy=" + url, "agent eth0 -- --redis " + url,
		"agent eth0 XDPLIMIT_REDIS=" + url, "fleet status rediss://192.0.2.2?password=" + password, "fleet status redis:/:" + password + "@host",
	} {
		got := host.Try(t, strings.Fields(line)...)
		if got.Status != 2 || strings.Contains(got.Stdout+got.Stderr, password) || !strings.Contains(got.Stderr, "--redis") {
			t.Errorf("%s: got %+v", line, got)
		}
	}
}

// The replica is left behind first, so the failover also loses the latest changes.
func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	r := newRig(t, perRule)
	at := r.operator.IPv4
	replica := redisbed.StartIn(t, r.operator.Namespace, "port 6380", fmt.Sprintf("replicaof %s 6379", at))
	r.redis.Do("CONFIG", "SET", "repl-diskless-sync-delay", 0)
	r.eventually("the replica to connect", func() bool { return strings.Contains(replica.Do("INFO", "replication"), "link_status:up") })
	redisbed.StartIn(t, r.operator.Namespace, "port 26379", fmt.Sprintf("sentinel monitor main %s 6379 1", at),
		"sentinel down-after-milliseconds main 2000", "sentinel failover-timeout main 4000")
	r.url = fmt.Sprintf("redis://%s:26379?master_name=main", at)
	r.start(r.servers...)
	r.run(0, "on 3 hosts", "apply", r.write(perRule))
	r.run(0, "on 3 hosts", "ban", "203.0.113.1")
	loadedRig(r)

	replica.Freeze()
	r.redis.Do("CLIENT", "KILL", "TYPE", "replica")
	r.run(0, "on 3 hosts", "apply", r.write(perRule+"deny: [203.0.113.2]"))
	r.run(0, "on 3 hosts", "ban", "203.0.113.3")
	before := r.status()
	r.redis.Freeze() // worse than a death, which would close the connections
	replica.Thaw()

	r.offer(0.1, 3, 0.1)
	r.settles("the master froze", 0.1, 0.8, 0.1)
	r.eventually("the new master to get what it missed", func() bool {
		after := r.status()
		return after.Policy == before.Policy && after.Bans == 2
	})
	r.run(0, "on 3 hosts", "unban", "203.0.113.1")
}
