package fleet_test

import (
	"crypto/sha1"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/integrations/fleet"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const keys = "xdplimit:1:{default}:"

var everywhere, nowhere = []bool{true, true, true}, []bool{false, false, false}

// spreading returns how long after a command is started no server hears a source.
func (r *rig) spreading(source string, args ...string) time.Duration {
	r.wantHeard(source, everywhere...)
	start := time.Now()
	cmd := r.operator.Xdplimit(r.t, append([]string{"fleet", "--redis", r.url}, args...)...)
	testbed.Check(r.t, cmd.Start())
	testbed.Eventually(r.t, "the change to spread", func() bool { return slices.Equal(r.hearing(source), nowhere) })
	took := time.Since(start)
	testbed.Check(r.t, cmd.Wait())
	return took
}

func (r *rig) spreadingOfBan(n int) time.Duration {
	source := fmt.Sprintf("10.1.%d.%d", n>>8, n&255)
	return r.spreading(source, "ban", source)
}

func (r *rig) spreadingOfPolicy(n int) time.Duration {
	source := fmt.Sprintf("10.2.%d.%d", n>>8, n&255)
	return r.spreading(source, "apply", r.write("deny: ["+source+"]"))
}

func TestAPolicyTravelsWithItsListsAndReachesLateHosts(t *testing.T) {
	t.Parallel()
	r := newRig(t, noLimits)
	r.start(r.servers[:2]...)
	var entries strings.Builder
	for i := range 40_000 {
		fmt.Fprintf(&entries, "10.%d.%d.1\n", i>>8, i&255)
	}
	list := r.write(entries.String() + "2001:db8:bad::/48\n")
	file := r.write(perRule + "deny: [{file: " + list + "}]")

	r.run(0, "dry run", "apply", file, "--dry-run")
	r.run(2, "10mb/s", "apply", r.write("capacity: [{rate: 10mb/s}]"))
	r.wantHeard("10.1.2.1", everywhere...)
	r.run(0, "in force on 2 hosts", "apply", file)
	r.run(0, `"changed": false`, "apply", file, "--json")
	r.wantHeard("10.1.2.1", false, false, true)

	testbed.Check(t, os.Remove(list))
	r.start(r.servers[2])
	r.heardBy("10.1.2.1", nowhere...)
	r.wantHeard("2001:db8:bad::1", nowhere...)
	r.wantHeard("10.1.2.2", everywhere...)
	if got := r.servers[2].status(); got.Origin.Kind != control.FromFleet || got.Hash != r.status().Policy {
		t.Errorf("the late host has policy %s from %+v", got.Hash, got.Origin)
	}
}

func TestDNSNamesTravelWithAPolicy(t *testing.T) {
	t.Parallel()
	r := newRig(t, noLimits)
	names := r.write("example.com\n" + strings.Repeat("x.", 120) + "example.org\n")
	r.start(r.servers[0])
	r.run(0, "in force on 1 host", "apply", r.write("rules: [{name: zones, dns_name: [{file: "+names+"}], action: drop}]"))
	testbed.Check(t, os.Remove(names))
	if answer := r.servers[0].Run(t, "why", "10.1.2.1", "--dns-name", "www.example.com"); !strings.HasPrefix(answer, "drop (action)") {
		t.Error(answer)
	}
}

func TestARestartNeitherUndoesNorRepeatsAChange(t *testing.T) {
	t.Parallel()
	r := startRig(t, noLimits)
	s, file := r.servers[0], r.write("deny: [203.0.113.1]")
	r.run(0, "on 3 hosts", "apply", file)
	r.run(0, "on 3 hosts", "ban", "203.0.113.2", "203.0.113.3")
	r.run(0, "on 3 hosts", "unban", "203.0.113.4")
	s.Run(t, "deny", "203.0.113.5")
	s.Run(t, "unban", "203.0.113.2")
	s.Run(t, "ban", "203.0.113.4")

	s.kill()
	r.run(0, "", "unban", "203.0.113.3")
	r.start(s)
	r.heardBy("203.0.113.3", everywhere...)
	r.wantHeard("203.0.113.1", nowhere...)
	r.wantHeard("203.0.113.2", true, false, false)
	r.wantHeard("203.0.113.4", false, true, true)
	r.wantHeard("203.0.113.5", false, true, true)
	hosts := r.status().Hosts
	if drifted := slices.DeleteFunc(slices.Clone(hosts), func(h fleet.Host) bool { return !h.Drifted }); len(hosts) != 3 || len(drifted) != 1 {
		t.Errorf("want one of three hosts drifted: %+v", hosts)
	}

	r.run(0, `"changed": true`, "apply", file, "--dry-run", "--json")
	r.run(0, "replaces the changes made by hand", "apply", file, "--dry-run")
	r.run(0, "on 3 hosts", "apply", file)
	r.wantHeard("203.0.113.5", everywhere...)
}

func TestBans(t *testing.T) {
	t.Parallel()
	r := newRig(t, noLimits)
	r.run(0, "No agent has joined", "ban", "203.0.113.1", "2001:db8:bad::1", "--for", "-1")
	r.run(0, "", "ban", "203.0.113.1", "--for", "1ms")
	r.start(r.servers...)
	r.heardBy("203.0.113.1", nowhere...)
	r.wantHeard("2001:db8:bad::2", nowhere...)

	// A host that misses the unban must not keep the longer ban.
	r.servers[0].kill()
	r.run(0, "", "unban", "203.0.113.1")
	r.run(0, "on 2 of 3 hosts", "ban", "203.0.113.1", "--for", "1h")
	r.start(r.servers[0])
	r.eventually("the ban to last an hour", func() bool {
		var listed []control.Ban
		r.servers[0].JSON(t, &listed, "bans")
		return len(listed) == 2 && time.Until(listed[0].Until).Round(time.Minute) == time.Hour
	})

	r.run(0, "on 3 hosts", "ban", "203.0.113.2", "--for", "1s")
	r.heardBy("203.0.113.2", everywhere...)
}

func TestBansOfPrefixesWithTags(t *testing.T) {
	t.Parallel()
	r := newRig(t, noLimits)
	r.start(r.servers[:2]...)
	r.run(0, "on 2 hosts", "ban", "203.0.113.0/25", "2001:db8:bad::/48", "--tag", "scanners")
	r.run(0, "on 2 hosts", "ban", "203.0.113.1", "203.0.113.200", "--tag", "ssh")
	r.run(0, "on 2 hosts", "ban", "203.0.113.200", "198.51.100.1")
	r.servers[0].Run(t, "ban", "203.0.113.201")
	r.wantHeard("203.0.113.127", false, false, true)
	r.run(0, "203.0.113.0/25 (tag scanners) is still in force", "unban", "203.0.113.2")
	r.run(0, "on 2 hosts", "unban", "203.0.113.0/24", "--tag", "scanners")
	r.run(0, "on 2 hosts", "unban", "203.0.113.200", "--tag", "ssh")

	r.start(r.servers[2])
	r.heardBy("2001:db8:bad:1::1", nowhere...)
	r.wantHeard("203.0.113.127", everywhere...)
	r.wantHeard("203.0.113.1", nowhere...)
	r.wantHeard("203.0.113.200", nowhere...)
	r.wantHeard("203.0.113.201", false, true, true)

	r.run(0, "on 3 hosts", "unban", "203.0.113.128/25")
	r.wantHeard("203.0.113.200", everywhere...)
	r.wantHeard("203.0.113.201", everywhere...)
	r.wantHeard("198.51.100.1", nowhere...)

	r.run(0, "on 3 hosts", "unban", "--all")
	r.run(0, "on 3 hosts", "ban", "198.51.100.2")
	for _, s := range r.servers {
		if bans := s.bans(); !slices.Equal(bans, []string{"198.51.100.2/32"}) || r.status().Bans != 1 {
			t.Errorf("%s has the bans %v", s.IPv4, bans)
		}
	}
}

func (s *server) bans() (sources []string) {
	var bans []control.Ban
	s.JSON(s.rig.t, &bans, "bans")
	for _, b := range bans {
		sources = append(sources, strings.TrimSpace(b.Source.String()+" "+b.Tag))
	}
	return sources
}

func TestEachHostKeepsItsOwnGuard(t *testing.T) {
	t.Parallel()
	r := startRig(t, noLimits)
	const gateway = "192.0.2.200"
	r.servers[1].Exec(t, "ip route add default via "+gateway)

	r.run(1, "gateway", "ban", gateway, "192.0.2.192/26", "203.0.113.1")
	r.wantHeard("203.0.113.1", nowhere...)
	r.wantHeard(gateway, false, true, false)
	r.run(0, "on 3 hosts", "unban", "192.0.2.192/26")

	file := r.write("deny: [" + gateway + ", 203.0.113.2]")
	r.run(1, "in force on 2 of 3 hosts", "apply", file)
	r.run(0, "refused: ", "status")
	r.servers[1].Exec(t, "ip route del default")
	r.exchanges(20)
	r.wantHeard("203.0.113.2", false, true, false) // a refusal is final
	r.servers[1].Exec(t, "ip route add default via "+gateway)
	r.run(0, "in force on 3 hosts", "apply", file, "--force")

	r.run(1, "Redis", "apply", r.write("deny: ["+r.operator.IPv4.String()+"]"))
	r.wantHeard("203.0.113.2", nowhere...)
}

func TestConfirmWithin(t *testing.T) {
	t.Parallel()
	r := startRig(t, noLimits)
	first, second := r.write("deny: [203.0.113.1]"), r.write("deny: [203.0.113.2]")
	r.run(1, "no change awaits", "confirm")
	r.run(0, "fleet confirm", "apply", first, "--confirm-within", "1m")
	r.wantHeard("203.0.113.1", nowhere...)
	r.run(0, "pending: ", "status")
	r.run(1, "waiting to be confirmed", "apply", second)
	r.run(0, "kept on 3 hosts", "confirm")
	for _, s := range r.servers {
		if by := s.status().ConfirmBy; !by.IsZero() {
			t.Errorf("%s will still roll it back at %s", s.IPv4, by)
		}
	}

	r.run(0, "on 3 hosts", "apply", second, "--confirm-within", "6s")
	r.servers[2].reboot()
	r.start(r.servers[2])
	r.servers[0].kill()
	r.heardBy("203.0.113.2", everywhere...)
	r.heardBy("203.0.113.1", nowhere...)
	r.eventually("the change to expire", func() bool { return r.status().Pending == nil })
	r.run(1, "no change awaits", "confirm")
}

func TestAPolicyThatCutsHostsOffCannotBeConfirmed(t *testing.T) {
	t.Parallel()
	r := startRig(t, noLimits)
	file := r.write("deny: [203.0.113.1, " + r.operator.IPv4.String() + "]")
	r.try("apply", file, "--force", "--confirm-within", "10s")
	r.wantHeard("203.0.113.1", nowhere...)
	r.run(1, "may have cut it off", "confirm")
	r.heardBy("203.0.113.1", everywhere...)
	r.eventually("the hosts to return", func() bool {
		return !slices.ContainsFunc(r.status().Hosts, func(h fleet.Host) bool { return h.Silent })
	})
}

func TestGarbageInRedisChangesNoPolicy(t *testing.T) {
	t.Parallel()
	r := startRig(t, noLimits)
	r.run(0, "on 3 hosts", "apply", r.write(perRule+"deny: [203.0.113.1]"))
	r.run(0, "on 3 hosts", "ban", "203.0.113.2")
	want := r.status().Policy
	unchanged := func() {
		t.Helper()
		for _, s := range r.servers {
			if got := s.status().Hash; got != want {
				t.Fatalf("%s has policy %s, want %s", s.IPv4, got, want)
			}
		}
		r.wantHeard("203.0.113.2", nowhere...)
	}

	for name, spoil := range map[string]func(key string){
		"text": func(key string) { r.redis.Do("SET", key, "garbage") },
		"lists": func(key string) {
			r.redis.Do("EVAL", "redis.call('DEL', KEYS[1]); return redis.call('RPUSH', KEYS[1], 1)", 1, key)
		},
		"fields": func(key string) {
			head := fmt.Sprint(time.Now().Add(time.Hour).UnixMicro(), " x")
			r.redis.Admin.HSet(t.Context(), key, "head", head, "body", "{}", "203.0.113.2/32", "\xff")
		},
	} {
		for _, key := range []string{"policy", "trial", "bans", "banlog", "banexpiry", "banendings", "ledger0", "ledger1", "heard", "reports", "turns"} {
			spoil(keys + key)
		}
		r.eventually("Redis to heal from "+name, func() bool {
			s := r.status()
			return s.Policy == want && s.Pending == nil && s.Bans == 1 && len(s.Hosts) == 3
		})
		unchanged()
	}

	// These pass the checksum, as the work of a faulty or newer release would.
	for body, reason := range map[string]string{
		`{"format":1,"policy":{"mode":"sideways"}}`:             "sideways",
		`{"format":1,"policy":{"mode":"observe","novelty":[]}}`: "upgrade xdplimit",
		`{"format":2,"policy":{"mode":"observe"}}`:              "format 2",
	} {
		stamp := fmt.Sprint(time.Now().UnixMicro())
		r.redis.Do("HSET", keys+"policy", "head", fmt.Sprintf("%s %x", stamp, sha1.Sum([]byte(stamp+body))), "body", body)
		r.eventually("all to refuse "+body, func() bool {
			return !slices.ContainsFunc(r.status().Hosts, func(h fleet.Host) bool { return !strings.Contains(h.Refusal, reason) })
		})
		unchanged()
	}
	r.run(0, "in force on 3 hosts", "apply", r.write(perRule))
}

func TestAHostBringsNothingToAnotherFleet(t *testing.T) {
	t.Parallel()
	r := startRig(t, noLimits)
	r.run(0, "on 3 hosts", "apply", r.write(perRule))
	r.run(0, "on 3 hosts", "ban", "203.0.113.1")
	r.servers[0].kill()
	r.url += "/1"
	r.start(r.servers[0])
	if s := r.status(); s.Policy != "" || s.Bans != 0 || len(s.Hosts) != 1 {
		t.Errorf("the other fleet is now %+v", s)
	}
}
