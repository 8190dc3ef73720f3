package maps

import (
	"errors"
	"slices"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps/compiler"
)

// calmVersion must change when the ranking's hashes, kinds or flags change their meaning.
const calmVersion = 1

// Calm is what the program has learnt in calm, in a form that another boot can take over. Its times
// are ages, so they stand still while the host is down, when no client could have been heard.
type Calm struct {
	Version      int
	Secret, Seed uint64 // the hashes mean nothing with other keys
	Sets         uint32 // of the table of memories
	Sources      []CalmSource
	Services     map[int]CalmService
	Neighbours   []uint32
}

// CalmSource is a memory of a source. Its SeenMs is an age.
type CalmSource struct {
	Set    uint32
	Tag    uint16
	Memory bpf.Memory
}

// CalmService is a service's counts in calm.
type CalmService struct {
	Milliseconds, Total, Peak uint64
	Kinds                     []uint64
}

// mostCalmSources bounds the memory and disk that a very large table would take.
const mostCalmSources = 1 << 20

// Calm returns nil if the policy ranks nothing. It needs no lock.
func (m *Maps) Calm(g *Generation) (*Calm, error) {
	table, ranks := g.Tables[compiler.MemoriesKey]
	root, err := m.readRoot()
	if !ranks || err != nil {
		return nil, err
	}
	now := m.clock.Now()
	c := &Calm{Version: calmVersion, Secret: root.Secret, Seed: table.Seed, Sets: table.Hashed, Services: map[int]CalmService{}}
	err = m.withTable(table, func(words []uint64) error {
		compiler.MemoriesIn(words, table.Hashed).Each(now, func(set int, tag uint16, memory bpf.Memory) {
			if memory.Flags&(bpf.Known|bpf.Proven) != 0 && len(c.Sources) < mostCalmSources {
				memory.SeenMs = uint32(max(int32(bpf.Milliseconds(now)-memory.SeenMs), 0))
				c.Sources = append(c.Sources, CalmSource{uint32(set), tag, memory})
			}
		})
		return m.checkInUse(compiler.MemoriesKey, table)
	})
	return c, errors.Join(err, withValue(m.DirectServices, c.takeServices), withValue(m.DirectNeighbours, func(n *bpf.Neighbours) error {
		c.Neighbours = shiftNeighbours(n.Words[:], -neighbourTick(now))
		return nil
	}))
}

func neighbourTick(now uint64) uint16 { return uint16(now >> bpf.NeighbourTickShift) }

func shiftNeighbours(words []uint32, ticks uint16) []uint32 {
	shifted := slices.Clone(words)
	for i, word := range shifted {
		if word != 0 {
			shifted[i] = word&^0xffff | uint32(uint16(word)+ticks)
		}
	}
	return shifted
}

func (c *Calm) takeServices(services *bpf.Services) error {
	for place := range services.Each {
		if s := &services.Each[place]; s.Total.InCalm != 0 {
			saved := CalmService{s.CalmMs, s.Total.InCalm, s.Peak, make([]uint64, len(s.Tallies))}
			for kind := range s.Tallies {
				saved.Kinds[kind] = s.Tallies[kind].InCalm
			}
			c.Services[place] = saved
		}
	}
	return nil
}

func (c *Calm) putServices(services *bpf.Services) error {
	for place := range services.Each {
		if s, saved := &services.Each[place], c.Services[place]; len(saved.Kinds) == len(s.Tallies) {
			s.CalmMs, s.Total.InCalm, s.Peak = saved.Milliseconds, saved.Total, saved.Peak
			for kind, count := range saved.Kinds {
				s.Tallies[kind].InCalm = count
			}
		}
	}
	return nil
}

// Recall makes the plan of a first commit start from what another limiter learnt.
// It changes the root's secret, so no packet may have been seen yet.
func (m *Maps) Recall(p *Plan, c *Calm) error {
	table, ranks := p.planned.Tables[compiler.MemoriesKey]
	if !ranks || p.live != nil || c.Version != calmVersion {
		return nil
	}
	created := &p.created[slices.IndexFunc(p.created, func(t compiler.NewTable) bool { return t.First == table.First })]
	created.Seed = c.Seed
	p.planned.Tables[compiler.MemoriesKey] = created.Table
	created.Fill = func(words, _ []uint64, now uint64) {
		memories := compiler.MemoriesIn(words, table.Hashed)
		for _, s := range c.Sources {
			if s.Memory.SeenMs = bpf.Milliseconds(now) - s.Memory.SeenMs; s.Set < c.Sets {
				memories.Add(int(s.Set), int(c.Sets), s.Tag, s.Memory)
			}
		}
	}
	return errors.Join(
		withValue(m.DirectRoot, func(root *bpf.Root) error {
			root.Secret = c.Secret
			return nil
		}),
		withValue(m.DirectServices, c.putServices),
		withValue(m.DirectNeighbours, func(n *bpf.Neighbours) error {
			copy(n.Words[:], shiftNeighbours(c.Neighbours, neighbourTick(m.clock.Now())))
			return nil
		}))
}
