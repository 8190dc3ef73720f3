package maps

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// Each change to a slot waits some 15 ms for packets to finish. Changes made
// together share the wait.
const slotChangesAtOnce = 256

// Draft is a setting that is planned and known to fit, but not in the kernel.
type Draft struct {
	live    *Live // nil before the first commit
	earlier []*Generation
	planned *Generation
	created []newTable
}

// Draft plans a setting. Limits that it shares with the one in force keep
// their state. It changes nothing.
func (m *Maps) Draft(s Setting) (*Draft, error) {
	live, err := m.Live()
	if err != nil && !errors.Is(err, ErrNoPolicy) {
		return nil, err
	}
	d := &Draft{live: live}
	p := newPlanner(m)
	if live != nil {
		p = newPlanner(m, live.Manifest.generations()...)
		d.earlier = []*Generation{live.Generation}
		if live.Pending > 0 {
			d.earlier = append(d.earlier, live.Manifest.Fallback)
		}
		p.earlier = d.earlier
	}
	if d.planned, err = p.plan(s); err != nil {
		return nil, err
	}
	d.created = p.created
	return d, checkMemory(d.created)
}

// Commit puts a draft in force, and returns once no packet uses what it
// replaced. With a time to confirm within, the program goes back by itself to
// the last confirmed setting when that runs out.
//
// The swap of the root slot is the one step that changes anything for a
// packet. A process killed on either side of it leaves only litter, which the
// next commit sweeps.
func (m *Maps) Commit(d *Draft, confirmWithin time.Duration) error {
	if err := m.stage(d); err != nil {
		return errors.Join(err, m.sweep())
	}
	if err := m.swap(d, confirmWithin); err != nil {
		return errors.Join(err, m.sweep())
	}
	return errors.Join(m.lowerDebts(d), m.sweep())
}

func (m *Maps) stage(d *Draft) error {
	if err := m.storeLists(d.planned); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(slotChangesAtOnce)
	for _, t := range d.created {
		group.Go(func() error { return m.install(t) })
	}
	return group.Wait()
}

func (m *Maps) storeLists(g *Generation) error {
	stored, err := m.store.Names(listPrefix)
	if err != nil {
		return err
	}
	for _, part := range slices.Concat(g.Policy.Lists()...) {
		name := listPrefix + part.Addresses.Digest
		if slices.Contains(stored, name) {
			continue
		}
		packed, err := part.Addresses.Packed()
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

func (m *Maps) swap(d *Draft, confirmWithin time.Duration) error {
	manifest := &Manifest{Current: d.planned}
	if d.live != nil {
		manifest.Rows = d.live.Manifest.Rows
	}
	if confirmWithin > 0 {
		fallback, err := d.fallback(m)
		if err != nil {
			return err
		}
		manifest.Fallback = fallback
	}
	if err := m.assignRows(manifest); err != nil {
		return err
	}
	return m.writeRoot(manifest, d.earlier, confirmWithin)
}

// writeRoot compiles a manifest's generations, and swaps them into the root slot.
func (m *Maps) writeRoot(manifest *Manifest, earlier []*Generation, confirmWithin time.Duration) error {
	pair, err := m.newInner("root", bpf.Fallback+1)
	if err != nil {
		return err
	}
	defer pair.Close()

	// Clocks are set last, as near to the swap as can be.
	now, rows := m.clock.Now(), manifest.rowsByRule()
	current := compile(manifest.Current, rows, m.clock, now, earlier)
	if manifest.Fallback != nil {
		manifest.Deadline = now + uint64(confirmWithin)
		current.Deadline = manifest.Deadline
		earlier = append([]*Generation{manifest.Current}, earlier...)
		err = pair.Put(uint32(bpf.Fallback), compile(manifest.Fallback, rows, m.clock, manifest.Deadline, earlier))
	}
	id, idErr := idOf(pair)
	if err := errors.Join(err, idErr, pair.Put(uint32(bpf.Current), current)); err != nil {
		return fmt.Errorf("write the generation: %w", err)
	}
	if err := PutJSON(m.store, manifestName(id), manifest); err != nil {
		return err
	}
	return m.swapIn(m.Root, pair)
}

// fallback returns a copy of the last confirmed generation, whose clocks are
// to be set again. Before the first commit that is one that passes everything.
func (d *Draft) fallback(m *Maps) (*Generation, error) {
	if d.live == nil {
		return newPlanner(m).plan(Setting{Policy: policy.New()})
	}
	confirmed := *d.earlier[len(d.earlier)-1]
	confirmed.Limits = slices.Clone(confirmed.Limits)
	return &confirmed, nil
}
