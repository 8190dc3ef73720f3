package compiler

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// member is one set of addresses, with all that being in it means.
type member struct {
	addresses *policy.Addresses
	listing   bpf.Listing
}

// members merges the lists that one of a packet's addresses is looked up in.
type members []member

func (ms *members) add(list policy.List, mark func(*bpf.Listing)) {
	for _, part := range list {
		i := slices.IndexFunc(*ms, func(m member) bool { return m.addresses.Digest == part.Addresses.Digest })
		if i < 0 {
			i, *ms = len(*ms), append(*ms, member{addresses: part.Addresses})
		}
		mark(&(*ms)[i].listing)
	}
}

func (p *planner) planLists() error {
	var sources, destinations members
	sources.add(p.planned.Policy.Allow, func(l *bpf.Listing) { l.Flags |= bpf.ListedAllow })
	sources.add(p.planned.Policy.Deny, func(l *bpf.Listing) { l.Flags |= bpf.ListedDeny })
	for i, rule := range p.planned.Policy.Rules {
		mark := func(l *bpf.Listing) { include(&l.Rules, i, true) }
		sources.add(rule.From, mark)
		destinations.add(rule.To, mark)
	}
	if err := p.planList(SourcesKey, sources); err != nil {
		return err
	}
	return p.planList(DestinationsKey, destinations)
}

func (p *planner) planList(key string, ms members) error {
	var contents []string
	for _, m := range ms {
		contents = append(contents, fmt.Sprint(m.addresses.Digest, m.listing))
	}
	shape := fingerprint(contents)
	if len(ms) == 0 || p.reuse(key, shape) {
		return nil
	}
	merged, err := ms.merge()
	if err != nil {
		return err
	}
	index, lines := merged.layOut()
	p.create(key, NewTable{
		Table: Table{Shape: shape, Lines: lines, Index: &index},
		Fill:  func(words, _ []uint64, _ uint64) { merged.write(words, index) },
	})
	return nil
}

func fingerprint(value any) string {
	hash := sha256.New()
	fmt.Fprint(hash, value)
	return fmt.Sprintf("%.16x", hash.Sum(nil))
}

func (t Table) listIndex() bpf.ListIndex {
	if t.Index == nil {
		return bpf.ListIndex{}
	}
	index := *t.Index
	index.Table = t.First
	return index
}

// edge is an address at which a member's entry begins, or the first after it.
type edge struct {
	at     bpf.Address
	member int32
	step   int32
}

// bound is the address from which a listing holds.
type bound struct {
	at      bpf.Address
	listing uint32
}

// mergedLists is the address space of each family, cut wherever membership changes.
type mergedLists struct {
	ipv4, ipv6 []bound
	listings   []bpf.Listing
	numbers    map[bpf.Listing]uint32
}

func (ms members) merge() (*mergedLists, error) {
	var ipv4, ipv6 []edge
	for i, m := range ms {
		err := m.addresses.Each(func(entry netipx.IPRange) {
			edges := &ipv6
			if entry.From().Is4() {
				edges = &ipv4
			}
			*edges = append(*edges, edge{bpf.AddressOf(entry.From()), int32(i), +1})
			if after := entry.To().Next(); after.IsValid() {
				*edges = append(*edges, edge{bpf.AddressOf(after), int32(i), -1})
			}
		})
		if err != nil {
			return nil, err
		}
	}
	merged := &mergedLists{listings: []bpf.Listing{{}}, numbers: map[bpf.Listing]uint32{{}: 0}}
	merged.ipv4, merged.ipv6 = merged.sweep(ipv4, ms), merged.sweep(ipv6, ms)
	return merged, nil
}

// sweep walks the edges in order. It returns no bounds if there are none, and
// else begins at address zero.
func (merged *mergedLists) sweep(edges []edge, ms members) []bound {
	if len(edges) == 0 {
		return nil
	}
	slices.SortFunc(edges, func(a, b edge) int { return cmp.Or(cmp.Compare(a.at.Hi, b.at.Hi), cmp.Compare(a.at.Lo, b.at.Lo)) })
	bounds := make([]bound, 1, len(edges)+1)
	inside := map[int32]int32{} // how many entries of each member cover the address
	for i, e := range edges {
		if inside[e.member] += e.step; inside[e.member] == 0 {
			delete(inside, e.member)
		}
		if i+1 < len(edges) && edges[i+1].at == e.at {
			continue
		}
		number, last := merged.number(inside, ms), &bounds[len(bounds)-1]
		if last.at == e.at {
			last.listing = number
		} else if last.listing != number {
			bounds = append(bounds, bound{e.at, number})
		}
	}
	return bounds
}

func (merged *mergedLists) number(inside map[int32]int32, ms members) uint32 {
	if len(inside) == 0 {
		return 0
	}
	var listing bpf.Listing
	for i := range inside {
		listing.Flags |= ms[i].listing.Flags
		for w, word := range ms[i].listing.Rules.Words {
			listing.Rules.Words[w] |= word
		}
	}
	number, ok := merged.numbers[listing]
	if !ok {
		number = uint32(len(merged.listings))
		merged.numbers[listing] = number
		merged.listings = append(merged.listings, listing)
	}
	return number
}
