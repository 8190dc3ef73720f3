package fleet

import (
	"math/rand/v2"
	"net/netip"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// clocked is a budget on a clock of the test's.
type clocked struct {
	budget
	now time.Time
}

func newClocked(t *testing.T, hosts int, text string) *clocked {
	c := &clocked{now: time.Unix(1e9, 0), budget: budget{counted: []int{hosts}}}
	c.follow(testbed.Policy(t, text))
	c.tick()
	c.tick()
	return c
}

func (c *clocked) tick() {
	c.now = c.now.Add(round)
	c.endRound(c.now)
}

func (c *clocked) send(from netip.Addr, samples int, weight uint64) {
	for range samples {
		c.sources.sample(from, netip.Addr{}, flow{rule: "r", admitted: true, packets: weight, bytes: 100 * weight})
	}
}

func address(n uint32) netip.Addr {
	return netip.AddrFrom4([4]byte{byte(n >> 24), byte(n >> 16), byte(n >> 8), byte(n)})
}

func TestDemandIsWhatALargerShareWouldAdmit(t *testing.T) {
	c := newClocked(t, 3, `
capacity: [{rate: 100kB/s, fleet: true}]
rules:
  - {name: r, ports: [53], limits: [{rate: 10/s}, {per: rule, rate: 1000/s, fleet: true}]}
  - {name: trial, mode: observe, limits: [{rate: 10/s}]}`)
	for _, f := range []flow{
		{rule: "r", admitted: true, packets: 100, bytes: 10_000},
		{rule: "r", refusedBy: policy.PerRule, packets: 400, bytes: 40_000},
		{rule: "r", refusedBy: policy.PerSource, packets: 9000, bytes: 900_000},
		{rule: "r", refusedBy: policy.PerHost, packets: 50, bytes: 5000},
		{rule: "trial", refusedBy: policy.PerSource, observed: true, packets: 50, bytes: 5000},
		{admitted: true, packets: 50, bytes: 5000},
	} {
		c.count(f)
	}
	c.tick()
	near(t, "the demand for capacity", c.common[0].demand(), 1, 1e-9)
	near(t, "the demand for the rule", c.common[1].demand(), 2, 1e-9)
}

func TestAHostHeldBackByALimitOfItsOwnClaimsOnlyWhatItUses(t *testing.T) {
	c := newClocked(t, 3, "rules: [{name: r, limits: [{per: rule, rate: 100/s}, {per: rule, rate: 1000/s, fleet: true}]}]")
	c.count(flow{rule: "r", admitted: true, packets: 25})
	c.count(flow{rule: "r", refusedBy: policy.PerRule, packets: 5000})
	c.tick()
	near(t, "the demand", c.common[0].demand(), 0.1, 1e-9)
}

func TestSYNsThatGotACookieAreDemandWhereTheShareIsUsed(t *testing.T) {
	c := newClocked(t, 3, `
capacity: [{rate: 10k/s, fleet: true}]
rules: [{name: r, limits: [{rate: 1000/s, fleet: true}, {per: rule, rate: 1000/s, fleet: true}]}]`)
	cookies := flowOf(control.Cell{Rule: "r", Reason: maps.Cookie, Packets: 1000})
	c.count(flow{rule: "r", admitted: true, packets: 250})
	c.count(cookies)
	for range 100 {
		c.sources.sample(address(1), netip.Addr{}, cookies)
	}
	c.tick()
	near(t, "the demand for capacity, which had room", c.common[0].demand(), 0.1, 1e-9)
	near(t, "the demand for the rule", c.common[1].demand(), 5, 1e-9)
	if len(c.sources.heavy) > 0 {
		t.Error("a limit per source sends no cookie, yet it is claimed")
	}
}

func TestAMeterIsSteadyOnFewPacketsAndQuickOnMany(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var m meter
	var sum float64
	for n := range 4000 { // a packet in every other round, against a limit of 10/s
		if random.IntN(2) == 0 {
			m.add(0.1, 1)
		}
		m.endRound(0.25, 0.1)
		if n >= 1000 {
			near(t, "a sparse rate", m.rate, 0.2, 0.12)
			sum += m.rate
		}
	}
	near(t, "its mean", sum/3000, 0.2, 0.01)

	m.add(10, 100)
	m.endRound(0.25, 0.1)
	near(t, "the rate one round into a flood", m.rate, 40, 1e-9)
	m.endRound(0.25, 0.1)
	near(t, "the rate one round after it", m.rate, 0, 1e-9)
}

func TestOnlyHeavySourcesAreClaimedAmongForgedOnes(t *testing.T) {
	c := newClocked(t, 20, "rules: [{name: r, limits: [{rate: 1000/s, fleet: true}]}]")
	random := rand.New(rand.NewPCG(3, 4))
	spread, light := address(1), address(2)
	for n := range 40 {
		for range 15_000 {
			c.send(address(random.Uint32()), 1, 100)
		}
		c.send(spread, 3, 1) // a quarter of the limit, were it the same on every host
		c.send(light, n%2, 1)
		c.tick()
	}
	due := c.sources.due(c.now, 20)
	if len(due) != 1 || due[0].source.Addr() != spread {
		t.Fatalf("claimed %v, want only %s", claims(due), spread)
	}
	near(t, "its demand", due[0].demand(), 0.012, 0.001)

	for range minLinger/round + 20 {
		c.tick()
	}
	if len(c.sources.heavy) != 0 {
		t.Errorf("%d sources are kept long after they went quiet", len(c.sources.heavy))
	}
}

func TestSourcesAreGroupedAsTheirLimitSays(t *testing.T) {
	c := newClocked(t, 2, "rules: [{name: r, limits: [{per: subnet, rate: 8kbit/s, ipv6_prefix: 56, fleet: true}]}]")
	for n := range byte(50) {
		c.send(netip.AddrFrom4([4]byte{198, 51, 100, n}), 1, 1)
		c.send(netip.AddrFrom16([16]byte{0x20, 1, 0xd, 0xb8, 7: n}), 1, 1)
	}
	c.tick()
	got := map[string]bool{}
	for _, claim := range claims(c.sources.due(c.now, 2)) {
		got[claim.bucket] = true
	}
	if len(got) != 2 || !got["r/subnet/bytes/0 198.51.100.0/24"] || !got["r/subnet/bytes/0 2001:db8::/56"] {
		t.Errorf("claimed %v", got)
	}
}

func TestABotnetIsBoundedAndEveryKeptSourceGetsItsTurn(t *testing.T) {
	const hosts, bots = 100, 5000
	c := newClocked(t, hosts, "rules: [{name: r, limits: [{rate: 100/s, fleet: true}]}]")
	heaviest := address(bots + 1)
	claimedAt := map[*bucket]time.Time{}
	for range 40 {
		c.send(heaviest, 100, 1)
		for bot := range uint32(bots) {
			c.send(address(bot), 5, 1)
		}
		c.tick()
		due := c.sources.due(c.now, hosts)
		if len(due) > claimsPerRound(hosts) || len(c.sources.heavy) > c.sources.room() {
			t.Fatalf("%d sources are claimed and %d kept", len(due), len(c.sources.heavy))
		}
		for _, b := range due {
			claimedAt[b], b.dueAt = c.now, c.now
		}
		for _, b := range c.sources.heavy {
			if at, ok := claimedAt[b]; ok && c.now.Sub(at) >= lease {
				t.Fatalf("the share of %s lapsed", b.source)
			}
		}
	}
	if first := c.sources.byWeight()[0]; first.source.Addr() != heaviest || claimedAt[first].IsZero() {
		t.Errorf("the heaviest source is not claimed")
	}
}

func TestAFlooderGoesAheadOfACrowd(t *testing.T) {
	const hosts = 100
	c := newClocked(t, hosts, "rules: [{name: r, limits: [{rate: 10k/s, fleet: true}]}]")
	for range 6 {
		for n := range uint32(c.sources.room() - 1) {
			c.send(address(n), 10, 1)
		}
		c.tick()
	}
	flooder := address(1 << 30)
	c.send(flooder, 100, 1)
	c.tick()
	if due := c.sources.due(c.now, hosts); len(due) != claimsPerRound(hosts) || due[0].source.Addr() != flooder {
		t.Errorf("the first of %d claims is for %s", len(due), due[0].source)
	}
}

func TestANewPolicyKeepsWhatItLeavesAlone(t *testing.T) {
	const rule = "rules: [{name: r, limits: [{rate: 100/s, fleet: true}, {per: rule, rate: 100/s, fleet: true}]}]\n"
	c := newClocked(t, 2, rule)
	c.send(address(1), 100, 1)
	c.count(flow{rule: "r", admitted: true, packets: 100})
	c.tick()

	c.follow(testbed.Policy(t, rule+"deny: [192.0.2.1]"))
	if c.common[0].demand() == 0 || len(c.sources.heavy) != 1 {
		t.Error("a new deny list wiped the estimates")
	}
	c.follow(testbed.Policy(t, "rules: [{name: r, limits: [{rate: 100/s}]}]"))
	if len(c.common) != 0 || len(c.sources.heavy) != 0 || c.sources.wanted() {
		t.Error("limits without fleet: true are still shared")
	}
}
