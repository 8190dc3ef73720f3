package datapath

import (
	"math"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/test/worlds"
)

// The model of domains.h.

var (
	byQueryType = &way{"query type", 64, true}
	byDomain    = &way{"domain", 64, false}
)

// domainsModel is what the last update found.
type domainsModel struct {
	leader, usualGrowth int
	hasQueries          bool
}

// domainKinds returns two kinds for each of the name's last two, three and four labels.
func domainKinds(name dns.Name) (pairs [][2]kind) {
	for labels := 2; labels <= min(max(name.Depth(), 2), 4); labels++ {
		hash := bpf.Mix(bpf.NameHash(name.Suffix(labels)) ^ (sandboxSecret | 1))
		pairs = append(pairs, [2]kind{{byDomain, int(hash >> 32 % 1024)}, {byDomain, int(hash >> 48 % 1024)}})
	}
	return pairs
}

// scoreQuery adds a query's kinds to the packet's, and weighs its score by them.
func (s *serviceModel) scoreQuery(p *ranked) {
	if p.question == nil || p.port != dns.Port {
		return
	}
	ofType, lead, part := hashedKind(byQueryType, uint64(p.question.Type)), 0, 1
	p.kinds = append(p.kinds, ofType)
	for _, pair := range domainKinds(p.question.Name) {
		p.kinds, lead = append(p.kinds, pair[:]...), max(lead, min(s.growthOf(pair[0]), s.growthOf(pair[1])))
	}
	if p.isRegular() {
		part = 2
	}
	s.hasQueries = s.hasQueries || p.counted
	p.score = (p.score+s.growthOf(ofType)/part)*doubling/(doubling+s.leader-lead) + 2*lead/part
}

// findLeads turns each domain's growth into its lead. The allowance is that of domains.
func (s *serviceModel) findLeads(calmMs, allowance uint64) {
	if !s.hasQueries {
		return
	}
	growth := func(lately, inCalm, free uint64) int {
		return logOf(16*(max(lately*calmMs/latelyMs, inCalm)+free)/(inCalm+free)) - logOf(16)
	}
	less := func(a, b uint64) uint64 { return a - min(a, b) }
	var weighed, weights uint64
	s.leader = 0
	for k, t := range s.tallies {
		if k.way != byDomain {
			continue
		}
		if weights += t.inCalm; t.growth > 0 {
			weighed += t.inCalm * uint64(growth(t.lately, t.inCalm, 1))
		}
		rest := growth(less(s.total.lately+s.total.lately/64, t.lately), less(s.total.inCalm, t.inCalm), allowance)
		t.growth = max(t.growth-min(rest, s.usualGrowth)-doubling/2, 0)
		s.leader = max(s.leader, t.growth)
	}
	if s.usualGrowth = math.MaxInt; weights > 0 {
		s.usualGrowth = int(weighed / weights)
	}
}

func TestRandomSubdomainsAgreeWithTheModel(t *testing.T) {
	flood := worlds.Subdomains{Size: 5, Zones: 30, Parents: []string{"com", "co.uk"}, Flooded: 2, Share: 0.1, Through: 0.6}
	w := &worlds.World{
		Capacity: 1000, Buffer: time.Second, Clock: time.Hour, Calm: 3 * time.Second, Length: sized(2*time.Second, time.Second/2),
		Classes: []worlds.Class{flood.Resolvers(500)},
	}
	b := newModelled(t, w.Policy(), time.Unix(0, int64(w.Clock)))
	w.Play(b)
	for _, s := range b.model.ranker.services {
		if s.leader < doubling {
			t.Errorf("the flooded domains lead by only %d eighths of a doubling", s.leader)
		}
	}
}
