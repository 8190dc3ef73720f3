package datapath

import (
	"net/netip"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

func (b *box) ban(length time.Duration, addresses ...netip.Addr) {
	b.t.Helper()
	var sources []netip.Prefix
	for _, a := range addresses {
		sources = append(sources, maps.SourceOf(a))
	}
	testbed.Check(b.t, b.Ban(sources, b.now, length))
}

func TestBanByHandIsNeverShortenedAndEndsByItself(t *testing.T) {
	b := newBox(t)
	forGood := address("203.0.113.99")
	b.start("")
	b.ban(time.Hour, client4, client6)
	b.ban(maps.Forever, forGood)
	b.ban(time.Minute, client4, forGood)
	b.ban(2*time.Hour, client6)
	b.apply(limited("{rate: 1k/s}"))
	b.wait(time.Hour - 1)
	b.expect(tcp(client4, 22, frame.SYN), maps.Banned)
	b.expect(udp(client4.Next(), 53), maps.Within)
	b.wait(1)
	b.expect(udp(client4, 53), maps.Within)
	b.expect(udp(address("2001:db8:7:7:ffff::"), 53), maps.Banned)
	b.expect(udp(address("2001:db8:7:8::7"), 53), maps.Within)
	b.wait(50 * week)
	b.expect(udp(client6, 53), maps.Within)
	b.expect(udp(forGood, 53), maps.Banned)
}

func TestBansSurviveTheGrowthOfTheirMap(t *testing.T) {
	b := newBox(t)
	b.start("")
	var banned []netip.Addr
	for _, total := range sized([]int{4000, 5000, 70_000}, []int{4000, 5000}) {
		first := len(banned)
		for i := first; i < total; i++ {
			banned = append(banned, nth(flooders, 2*i))
		}
		b.ban(time.Hour, banned[first:]...)
	}
	for i := 0; i < len(banned); i += 7 {
		b.expect(udp(banned[i], 53), maps.Banned)
		b.expect(udp(nth(flooders, 2*i+1), 53), maps.Within)
	}
}

const banning = `
rules:
  - name: guarded
    ports: [20-25, 53]           # takes in the admin port, but does not name it
    limits: [{rate: 5/s}, {per: rule, rate: 50/s, algorithm: fixed-window}]
    ban: {after: 10, within: 10s, for: 10m}`

func TestAutomaticBanCoversOneRuleForItsTime(t *testing.T) {
	b := newBox(t)
	b.start(banning)
	before := b.counters().AutomaticBans
	b.expectPassed(udp(client6, 53), 14, 5)
	b.expect(udp(client6, 53), maps.Source) // the tenth drop
	b.apply("capacity: [{rate: 1M/s}]" + banning)
	b.wait(time.Minute)
	b.expect(tcp(client6, 22, frame.SYN), maps.Within)
	b.wait(9*time.Minute - 1)
	b.expect(udp(client6.Next(), 53), maps.Banned)
	b.expect(udp(client6, 80), maps.Within)
	b.expect(udp(client4, 53), maps.Within)
	b.wait(1)
	b.expectPassed(udp(client6, 53), 6, 5)
	if got := b.counters().AutomaticBans - before; got != 1 {
		t.Errorf("%d bans were counted, want 1", got)
	}
}

func TestWhatEarnsNoBan(t *testing.T) {
	b := newBox(t)
	for name, offend := range map[string]func(){
		"drops spread over more than the time": func() {
			for range 5 {
				b.expectPassed(udp(client4, 53), 9, 5)
				b.wait(6 * time.Second)
			}
		},
		"drops at an admin port": func() { b.expectPassed(tcp(client4, 22, frame.SYN), 100, 5) },
		"drops by a shared limit": func() {
			for i := range 50 {
				b.send(udp(nth(flooders, i), 53))
			}
			b.expectPassed(udp(client4, 53), 100, 0)
		},
	} {
		b.subtest(name, func(*testing.T) {
			b.start(banning)
			offend()
			b.wait(time.Second)
			b.expect(udp(client4, 53), maps.Within)
		})
	}
}

func TestRuleThatNamesAnAdminPortBansThereButSparesOpenSessions(t *testing.T) {
	b := newBox(t)
	b.start("rules: [{name: ssh, ports: [22], limits: [{rate: 5/s}], ban: {after: 10, within: 10s, for: 10m}}]")
	login, keystroke := tcp(client4, 22, frame.SYN), tcp(client4, 22, frame.ACK)
	b.expect(login, maps.Within)
	b.expectPassed(keystroke, 100, 4)
	b.wait(time.Second)
	login.SourcePort++
	b.expectPassed(login, 15, 5)
	b.wait(time.Minute)
	b.expect(login, maps.Banned)
	b.expect(keystroke, maps.Within)
}

func TestBanCoversThePrefixOfTheLimitThatEarnedIt(t *testing.T) {
	b := newBox(t)
	b.start(`
rules:
  - name: default
    limits: [{rate: 5/s, ipv4_prefix: 24, ipv6_prefix: 56}, {rate: 2000B/s, ipv6_prefix: 128}]
    ban: {after: 3, within: 1s, for: 1h}`)
	for _, c := range []struct {
		length                    int
		offender, inside, outside string
	}{
		{100, "10.0.0.1", "10.0.0.255", "10.0.1.0"},
		{100, "3fff::1", "3fff:0:0:ff::1", "3fff:0:0:100::1"},
		{1500, "10.1.0.2", "10.1.0.2", "10.1.0.3"},
		{1500, "3fff:1::2", "3fff:1::2", "3fff:1::3"},
	} {
		b.offer(ofLength(udp(address(c.offender), 53), c.length), 8, 0)
		b.wait(time.Minute)
		b.expect(udp(address(c.inside), 53), maps.Banned)
		b.expect(udp(address(c.outside), 53), maps.Within)
	}
}

func TestBansAndStrikesFromObservingDoNotHoldOnceEnforced(t *testing.T) {
	b := newBox(t)
	const rule = "rules: [{name: default, ban: {after: 10, within: 1m, for: 1h}, "
	b.start(rule + "mode: observe, limits: [{rate: 1/s}]}]")
	b.offer(udp(client4, 53), 20, 0)
	b.offer(udp(client6, 53), 10, 0)
	if v := b.send(udp(client4, 53)); v.Reason != maps.Banned || !v.Observed {
		t.Errorf("while observing, got %+v, want an observed ban", v)
	}
	b.apply(rule + "limits: [{rate: 100/s}]}]")
	b.wait(time.Second)
	b.expectPassed(udp(client6, 53), 109, 100)
	b.expectPassed(udp(client4, 53), 110, 100)
	b.wait(time.Second)
	b.expect(udp(client6, 53), maps.Within)
	b.expect(udp(client4, 53), maps.Banned)
}
