package compiler

import (
	"fmt"
	"slices"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/policy"
)

// nameTable is the table that named_rules of queries.h reads.
type nameTable struct {
	hashes  []uint64 // of each name
	numbers []uint64 // of each name's set, from 1
	sets    []bpf.RuleSet
	depths  []int
}

func (p *planner) planNames() error {
	var contents []string
	for i, rule := range p.planned.Policy.Rules {
		for _, part := range rule.DNSNames {
			contents = append(contents, fmt.Sprint(part.Domains.Digest, " ", i))
		}
	}
	shape := fingerprint([]any{contents, len(p.planned.Policy.Rules), unnamedRules(p.planned.Policy)})
	if len(contents) == 0 || p.reuse(namesKey, shape) {
		return nil
	}
	names, err := newNameTable(p.planned.Policy)
	if err != nil {
		return err
	}
	// With a line for each name, one line in a million overflows. Another seed mends that.
	t := Table{Shape: shape, Hashed: uint32(len(names.hashes)), Seed: p.seed(namesKey), Depths: names.depths}
	t.Lines = t.Hashed + uint32(len(names.sets))
	lines := names.layOut(t)
	for ; lines == nil; lines = names.layOut(t) {
		t.Seed++
	}
	p.create(namesKey, NewTable{Table: t, Fill: func(words, _ []uint64, _ uint64) { copy(words, lines) }})
	return nil
}

func unnamedRules(p *policy.Policy) (set bpf.RuleSet) {
	for i, conditions := range conditionsOf(p.Rules) {
		include(&set, i, len(conditions.DNSNames) == 0)
	}
	return set
}

func newNameTable(p *policy.Policy) (*nameTable, error) {
	own := map[dns.Name]bpf.RuleSet{}
	for i := range p.Rules {
		names, err := p.Rules[i].DNSNames.All()
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			set := own[name]
			include(&set, i, true)
			own[name] = set
		}
	}
	t, numbers, unnamed := &nameTable{}, map[bpf.RuleSet]uint64{}, unnamedRules(p)
	for name := range own {
		set := union(unnamed, own[""])
		for above := name; above != ""; above = above.Parent() {
			set = union(set, own[above])
		}
		if numbers[set] == 0 {
			t.sets = append(t.sets, set)
			numbers[set] = uint64(len(t.sets))
		}
		t.hashes, t.numbers = append(t.hashes, bpf.NameHash(name)), append(t.numbers, numbers[set])
		if !slices.Contains(t.depths, name.Depth()) {
			t.depths = append(t.depths, name.Depth())
		}
	}
	slices.Sort(t.depths)
	return t, nil
}

func union(a, b bpf.RuleSet) bpf.RuleSet {
	for w, word := range b.Words {
		a.Words[w] |= word
	}
	return a
}

// layOut returns the table's words, or nil if a line overflows.
func (n *nameTable) layOut(t Table) []uint64 {
	words := make([]uint64, t.Lines*bpf.LineWords)
	for i, suffix := range n.hashes {
		hash := bpf.Mix(suffix ^ t.Seed)
		line := words[(hash>>32*uint64(t.Hashed)>>32)*bpf.LineWords:][:bpf.LineWords]
		// Names that were made to have one hash share a word, or no seed would fit them.
		free := slices.IndexFunc(line, func(word uint64) bool {
			return word == 0 || word>>bpf.NameSetBits == hash<<bpf.NameSetBits>>bpf.NameSetBits
		})
		if free < 0 {
			return nil
		}
		line[free] = hash<<bpf.NameSetBits | n.numbers[i]
	}
	for i, set := range n.sets {
		copy(words[(int(t.Hashed)+i)*bpf.LineWords:], set.Words[:])
	}
	return words
}

// queries fills what queries.h reads.
func (c *compiler) queries() {
	out, names := c.out, c.Tables[namesKey]
	out.Names, out.IfUnnamed, out.QueryDepth = names.hashed(), unnamedRules(c.Policy), bpf.RankedLabels
	for i, conditions := range conditionsOf(c.Policy.Rules) {
		include(&out.IfNoQuery, i, !conditions.AsksAboutQueries())
	}
	for _, depth := range names.Depths {
		out.NameDepths[depth], out.QueryDepth = 1, max(out.QueryDepth, uint64(depth))
	}
	for _, l := range c.limits {
		out.QueryDepth = max(out.QueryDepth, uint64(l.EffectiveLabels()))
	}
	c.feature(bpf.UsesDns, slices.ContainsFunc(c.Policy.Rules, func(r policy.Rule) bool { return readsQueries(&r) }))
}

func readsQueries(r *policy.Rule) bool {
	return r.AsksAboutQueries() || r.Truncate || r.LimitsDomains()
}

// dnsFlags returns those of a rule's flags that concern DNS.
func dnsFlags(p *policy.Policy, r *policy.Rule) uint16 {
	proves := r.MayMatch(policy.TCP) && slices.ContainsFunc(p.Rules, func(other policy.Rule) bool {
		ports := other.Ports
		if len(ports) == 0 {
			ports = []policy.PortRange{policy.Only(dns.Port)}
		}
		return other.Truncate && overlap(r.Ports, ports)
	})
	flag := bpf.Flag[uint16]
	return flag(bpf.RuleReadsDns, proves || readsQueries(r)) | flag(bpf.RuleTruncates, r.Truncate) | flag(bpf.RuleProves, proves)
}
