package datapath

import (
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"testing"
	"time"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// eachSeed names each case by its seed, so that -run repeats one that fails.
func (b *box) eachSeed(count uint64, run func(t *testing.T, seed uint64)) {
	for seed := range count {
		b.subtest(fmt.Sprint("seed ", seed), func(t *testing.T) { run(t, seed) })
	}
}

// compare ends the test unless the model agrees with the program's verdict.
func (b *box) compare(m *model, p frame.Packet) control.Verdict {
	b.buffer = p.Append(b.buffer[:0])
	return b.compareFrame(m)
}

// compareFrame is compare for the frame in the buffer.
func (b *box) compareFrame(m *model) control.Verdict {
	f, _ := read(b.buffer)
	v := b.run(b.buffer, len(b.buffer))
	if err := m.check(f, b.now, v); err != nil {
		text, _ := json.Marshal(m.Policy)
		b.t.Fatalf("at %s, %+v got %+v, but %v\n%.4000s", b.now, f, v, err, text)
	}
	return v
}

// The model asks every limit, so this also shows that it changes no verdict to ask first the one that refused last.
func TestLayeredLimitsAgreeWithTheModel(t *testing.T) {
	b, ranks := newUnusedBox(t), newRanker()
	b.eachSeed(sized[uint64](40, 4), func(t *testing.T, seed uint64) {
		g := newGenerator(seed, 12, 3)
		m := newModel(t, g.layeredPolicy())
		m.ranker = ranks
		clear(ranks.memories) // they go with the policy
		m.shed = pick(g.Rand, "", "", "", policy.Low, policy.Normal)
		b.start("")
		testbed.Check(t, b.Commit(maps.Setting{Policy: m.Policy, Shed: m.shed}, b.now, 0))
		b.ban(2*time.Second, g.addresses[0])
		m.banned[prefixOf(g.addresses[0], 32, 64)] = b.now.Add(2 * time.Second)

		books := newLedger(b)
		for range sized(5000, 2000) {
			p := g.packet()
			books.enter(b.compare(m, p), len(b.buffer))
			if b.wait(pick(g.Rand, 0, time.Millisecond, time.Duration(g.IntN(1e7)))); g.oneIn(400) {
				b.wait(pick(g.Rand, 300*time.Millisecond, 2*time.Second, week))
			}
		}
		books.audit()
	})
}

func TestFirstOf256RulesWins(t *testing.T) {
	b := newBox(t)
	b.eachSeed(sized[uint64](3, 1), func(t *testing.T, seed uint64) {
		g, p := newGenerator(seed, 60, 30), policy.New()
		for i := range policy.MaxRules {
			r := g.rule(fmt.Sprint("rule", i), 3)
			if len(r.Ports) > 0 || len(r.SourcePorts) > 0 || r.SYN != nil {
				r.Protocols = nil
			}
			// An address of its own keeps the rule from being hidden.
			own := ipv4(uint32(i))
			r.From = append(g.list(2), listOf(netipx.IPRangeFrom(own, own))...)
			p.Rules = append(p.Rules, r)
		}
		b.startWith(p)
		m, matched := newModel(t, p), map[string]bool{}
		for i := range sized(20_000, 3000) {
			packet := g.packet()
			if i%2 == 0 {
				packet.Source, packet.Destination = ipv4(g.Uint32N(policy.MaxRules)), server4
			}
			matched[b.compare(m, packet).Rule] = true
		}
		if len(matched) < policy.MaxRules/4 {
			t.Errorf("the traffic reached only %d rules", len(matched))
		}
	})
}

func TestEachOf256PortRulesHasItsOwnLimit(t *testing.T) {
	b := newBox(t)
	text := "rules:\n"
	for i := 1; i <= policy.MaxRules; i++ {
		text += fmt.Sprintf("- {name: port%d, ports: [%d], limits: [{rate: %d/min, sources: 10}]}\n", i, 1000+i, 1+i%5)
	}
	b.start(text)
	for i := 1; i <= policy.MaxRules; i++ {
		b.expectPassed(udp(client4, uint16(1000+i)), 6, 1+i%5)
	}
}

// probeEdges sends from both sides of both ends of an entry.
func (b *box) probeEdges(m *model, entry netipx.IPRange) {
	for _, addr := range []netip.Addr{entry.From().Prev(), entry.From(), entry.To(), entry.To().Next()} {
		if addr.IsValid() {
			b.compare(m, frame.UDP(addr, addr, 53))
		}
	}
}

func TestListsAgreeWithTheModelAtEveryEdge(t *testing.T) {
	b := newBox(t)
	sizes := sized([]int{1, 2, 5, 20, 20, 100, 100, 1000, 20_000}, []int{1, 20, 300})
	b.eachSeed(uint64(len(sizes)), func(t *testing.T, seed uint64) {
		g, p := newGenerator(seed, 2*sizes[seed], 0), policy.New()
		p.Rules = []policy.Rule{{Name: "from", Priority: policy.Normal}, {Name: "to", Priority: policy.Normal}}
		var all []netipx.IPRange
		for _, list := range []*policy.List{&p.Allow, &p.Deny, &p.Deny, &p.Rules[0].From, &p.Rules[1].To} {
			first := len(all)
			for range sizes[seed] {
				all = append(all, g.entry(pick(g.Rand, g.addresses...)))
			}
			part := listOf(all[first:]...)
			part[0].File = fmt.Sprint("/lists/", first)
			*list = append(*list, part...)
		}
		b.startWith(p)
		m := newModel(t, p)
		for i := 0; i < len(all); i += 1 + len(all)/10_000 {
			b.probeEdges(m, all[i])
			b.compare(m, udp(g.newAddress(), 53))
		}
	})
}

func TestListsReachTheEndsOfBothFamilies(t *testing.T) {
	b := newBox(t)
	const ones = math.MaxUint64
	entries := []netipx.IPRange{
		netipx.IPRangeFrom(ipv4(0), ipv4(math.MaxUint32)), netipx.IPRangeFrom(ipv6(0, 0), ipv6(ones, ones)),
		netipx.IPRangeFrom(ipv4(0), ipv4(0)), netipx.IPRangeFrom(ipv6(ones, ones), ipv6(ones, ones)),
		netipx.IPRangeFrom(ipv4(math.MaxUint32), ipv4(math.MaxUint32)), netipx.IPRangeFrom(ipv6(0, 0), ipv6(0, 1)),
		netipx.IPRangeFrom(ipv6(1<<48-1, ones), ipv6(1<<48, 0)), netipx.IPRangeFrom(ipv6(1<<61, 1), ipv6(1<<63, 0)),
	}
	for _, denied := range entries[:sized(len(entries), 4)] {
		p := policy.New()
		p.Deny = listOf(denied)
		testbed.Check(t, b.Apply(p, b.now))
		for _, entry := range entries {
			b.probeEdges(newModel(t, p), entry)
		}
	}
}
