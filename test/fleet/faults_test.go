package fleet_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/redisbed"
)

const (
	fallBack = 10 * time.Second // as promised
	recovery = 10 * time.Second
)

// loadedRig has a fleet whose first host holds most of the budget, so that equal shares stand out.
func loadedRig(r *rig) *rig {
	r.t.Helper()
	r.offer(3, 0.1, 0.1)
	r.settles("the load came", 4*time.Second, 0.8, 0.1, 0.1)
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
			r.settles("Redis failed", fallBack, c.fallback, 0.1, 0.1)
			if shares := r.servers[0].status().Shares; c.policy == perRule && !(shares[0].Lapsed && (rates{shares[0].Fraction}).near(third)) {
				t.Errorf("status does not show the fallback: %+v", shares)
			}
			c.restore(r.redis)
			r.settles("Redis came back", recovery, 0.8, 0.1, 0.1)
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
	r.settles("the load came", 4*time.Second, 1, 1, 1)
	r.run(1, "connection refused", "status")
	r.redis.Restart()
	r.settles("Redis started", recovery, third, third, third)
}

func TestALimitMadeWithoutRedisIsSharedEqually(t *testing.T) {
	t.Parallel()
	r := startRig(t, noLimits)
	r.redis.Kill()
	r.servers[0].Run(t, "apply", r.write(perRule))
	r.offer(3, 0, 0)
	r.settles("the limit was made", fallBack, third, 0, 0)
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
			r.settles("a host fell silent", fallBack, third, 2*third-0.1, 0.1)
			r.eventually("status to say so", func() bool { return strings.Contains(r.try("status").Stdout, "silent") })
			r.run(0, "on 2 of 3 hosts", "ban", "203.0.113.9")

			mend()
			r.settles("it came back", recovery, 0.45, 0.45, 0.1)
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
	if total := r.measure(3 * time.Second).total(); total < 0.85 || total > 1.15 {
		t.Errorf("across a flush the fleet admits %.2f of the limit", total)
	}
	r.offer()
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
	r.settles("the master froze", 30*time.Second, 0.1, 0.8, 0.1)
	r.eventually("the new master to get what it missed", func() bool {
		after := r.status()
		return after.Policy == before.Policy && after.Bans == 2
	})
	r.run(0, "on 3 hosts", "unban", "203.0.113.1")
}
