package maps

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps/compiler"
	"github.com/xdplimit/xdplimit/policy"
)

// Plan is the tables that a setting needs. They are known to fit, but are not in the kernel yet.
type Plan struct {
	live    *Live // nil before the first commit
	earlier []*Generation
	planned *Generation
	created []compiler.NewTable
	lapsed  *Generation // the fallback, if that is not the last confirmed generation
}

// Plan works out the tables for a setting. Limits that it shares with the one in force keep
// their state. It changes nothing.
func (m *Maps) Plan(s Setting) (*Plan, error) {
	live, err := m.Live()
	if err != nil && !errors.Is(err, errNoPolicy) {
		return nil, err
	}
	p := &Plan{live: live}
	var inUse []*Generation
	if live != nil {
		inUse, p.earlier = live.Manifest.generations(), []*Generation{live.Generation}
		if live.Pending > 0 {
			p.earlier = append(p.earlier, live.Manifest.Fallback)
		}
	}
	if p.planned, p.created, err = compiler.Plan(s, machine(m.clock), p.earlier, inUse); err != nil {
		return nil, err
	}
	return p, checkMemory(p.created)
}

// Lapse commits the setting in force again, to go into observe mode after a time.
func (m *Maps) Lapse(s Setting, after time.Duration) error {
	p, err := m.Plan(s)
	if err != nil {
		return err
	}
	s.Policy, s.Lapsed = s.Policy.Clone(), true
	s.Policy.Mode = policy.Observe
	for i := range s.Policy.Rules {
		s.Policy.Rules[i].Mode = ""
	}
	var created []compiler.NewTable
	if p.lapsed, created, err = compiler.Plan(s, machine(m.clock), []*Generation{p.planned}, p.live.Manifest.generations()); err != nil {
		return err
	}
	p.created = append(p.created, created...)
	return m.Commit(p, after)
}

func machine(clock Clock) compiler.Machine {
	return compiler.Machine{CPUs: ebpf.MustPossibleCPU(), Tickets: tickets(), UnixOffset: clock.UnixOffset(), Simulated: clock.Simulated()}
}

// Commit puts a plan in force, and returns once no packet uses what it
// replaced. With a time to confirm within, the program goes back by itself to
// the last confirmed setting when that runs out.
//
// The store of the root's serial number is the one step that changes anything for a
// packet. A process killed on either side of it leaves only litter, which the
// next commit sweeps.
func (m *Maps) Commit(p *Plan, confirmWithin time.Duration) error {
	if err := m.stage(p); err != nil {
		return errors.Join(err, m.sweep())
	}
	if err := m.swap(p, confirmWithin); err != nil {
		return errors.Join(err, m.sweep())
	}
	return errors.Join(m.lowerDebts(p), m.sweep())
}

func (m *Maps) stage(p *Plan) error {
	if err := m.storeLists(p.planned); err != nil {
		return err
	}
	return m.install(p.created)
}

func (m *Maps) lowerDebts(p *Plan) (err error) {
	for _, c := range p.planned.DebtCuts(p.earlier) {
		err = errors.Join(err, m.withTable(c.Table, func(words []uint64) error {
			c.Cut(words, m.clock.Now)
			return nil
		}))
	}
	return err
}

func (m *Maps) storeLists(g *Generation) error {
	stored, err := m.store.Names(listPrefix)
	if err != nil {
		return err
	}
	for _, list := range g.Policy.StoredLists() {
		name := listPrefix + list.Digest
		if slices.Contains(stored, name) {
			continue
		}
		packed, err := list.Packed()
		if err != nil {
			return err
		}
		if err := putBytes(m.store, name, packed); err != nil {
			return err
		}
		stored = append(stored, name)
	}
	return nil
}

func (m *Maps) swap(p *Plan, confirmWithin time.Duration) error {
	manifest := &Manifest{Serial: 1, Current: p.planned}
	if p.live != nil {
		manifest.Serial, manifest.Rows = p.live.Manifest.Serial+1, p.live.Manifest.Rows
	}
	if confirmWithin > 0 {
		fallback, err := p.fallback(m)
		if err != nil {
			return err
		}
		manifest.Fallback = fallback
	}
	if err := m.assignRows(manifest); err != nil {
		return err
	}
	return m.writeRoot(manifest, p.earlier, confirmWithin)
}

// writeRoot compiles a manifest's generations into the pair that is not in use, and puts that in force.
func (m *Maps) writeRoot(manifest *Manifest, earlier []*Generation, confirmWithin time.Duration) error {
	err := withValue(m.DirectGenerationPairs, func(pairs *[2]bpf.Generations) error {
		m.compile(&pairs[manifest.Serial%2], manifest, earlier, confirmWithin)
		return nil
	})
	if err != nil {
		return fmt.Errorf("write the generation: %w", err)
	}
	if err := PutJSON(m.store, manifestName(manifest.Serial), manifest); err != nil {
		return err
	}
	err = withValue(m.DirectRoot, func(root *bpf.Root) error {
		atomic.StoreUint64(&root.Serial, manifest.Serial)
		return nil
	})
	return errors.Join(err, m.awaitPackets())
}

func (m *Maps) compile(pair *bpf.Generations, manifest *Manifest, earlier []*Generation, confirmWithin time.Duration) {
	t := m.takeover(manifest, earlier) // clocks are set last, as near to the swap as can be
	if manifest.Fallback != nil {
		manifest.Deadline = t.At + uint64(confirmWithin)
	}
	compilePair(pair, manifest, t)
}

func (m *Maps) takeover(manifest *Manifest, earlier []*Generation) compiler.Takeover {
	t := compiler.Takeover{Machine: machine(m.clock), Serial: 2 * manifest.Serial, At: m.clock.Now(), Earlier: earlier, Rows: map[string]uint16{}}
	for _, row := range manifest.Rows {
		t.Rows[row.Rule] = row.Index
	}
	return t
}

func compilePair(pair *bpf.Generations, manifest *Manifest, t compiler.Takeover) {
	t.Deadline = manifest.Deadline
	compiler.Compile(&pair.Current, manifest.Current, t)
	if manifest.Fallback != nil {
		t.Serial, t.At, t.Deadline = t.Serial+1, manifest.Deadline, 0
		t.Earlier = append([]*Generation{manifest.Current}, t.Earlier...)
		compiler.Compile(&pair.Fallback, manifest.Fallback, t)
	}
}

// awaitPackets returns once every packet that was being judged has its verdict.
// The kernel waits for that whenever a map of maps changes.
func (m *Maps) awaitPackets() error {
	if m.clock.Simulated() {
		return nil
	}
	return m.Chunks.Put(uint32(0), m.DirectFirstChunk)
}

// fallback returns a copy of the last confirmed generation, whose clocks are
// to be set again. Before the first commit that is one that passes everything.
func (p *Plan) fallback(m *Maps) (*Generation, error) {
	if p.lapsed != nil {
		return p.lapsed, nil
	}
	if p.live == nil {
		g, _, err := compiler.Plan(Setting{Policy: policy.New()}, machine(m.clock), nil, nil)
		return g, err
	}
	confirmed := *p.earlier[len(p.earlier)-1]
	confirmed.Limits = slices.Clone(confirmed.Limits)
	return &confirmed, nil
}
