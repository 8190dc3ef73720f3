package maps

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/bpf"
)

// Batch runs many trials in each system call. See batch.c. It is for one goroutine.
type Batch struct {
	maps    *Maps
	program *ebpf.Program
	runner  bpf.Batch
	memory  []byte
	slots   []bpf.Slot // in that memory
}

// NewBatch takes a program that was loaded with these maps.
func (m *Maps) NewBatch(program *ebpf.Program) (*Batch, error) {
	b := &Batch{maps: m, program: program}
	err := bpf.LoadBatch(&b.runner)
	if err != nil {
		return nil, fmt.Errorf("load the runner of trials, which needs net.core.bpf_jit_enable=1: %w", err)
	}
	slots := b.runner.Slots
	b.memory, err = unix.Mmap(slots.FD(), 0, int(slots.MaxEntries()*slots.ValueSize()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err = errors.Join(err, b.runner.Judge.Put(uint32(0), program)); err != nil {
		return nil, errors.Join(fmt.Errorf("prepare the runner of trials: %w", err), b.Close())
	}
	b.slots = bpf.View[bpf.Slot](b.memory)
	return b, nil
}

// Close leaves the program open. It does nothing to nil.
func (b *Batch) Close() (err error) {
	if b == nil {
		return nil
	}
	if b.memory != nil {
		err = unix.Munmap(b.memory)
	}
	return errors.Join(err, b.runner.Close())
}

// Try is Maps.Try for each trial in turn. It appends the verdicts.
func (b *Batch) Try(manifest *Manifest, trials []Trial, verdicts []Verdict) ([]Verdict, error) {
	for len(trials) > 0 {
		count := b.fill(trials)
		if count == 0 {
			verdict, err := b.maps.Try(b.program, manifest, trials[0])
			if err != nil {
				return nil, err
			}
			verdicts, trials = append(verdicts, verdict), trials[1:]
			continue
		}
		if done, err := run(b.runner.XdplimitBatch, make([]byte, trialBytes+ethernetHeader), nil); err != nil {
			return nil, err
		} else if int(done) != count {
			return nil, fmt.Errorf("the program ran on %d of a batch of %d packets", done, count)
		}
		for i, t := range trials[:count] {
			slot := &b.slots[i]
			verdicts = append(verdicts, t.verdict(manifest, metadataOf(slot), slot.Action, slot.Frame[:slot.Length]))
		}
		trials = trials[count:]
	}
	return verdicts, nil
}

// fill gives the first trials a slot each, up to one that fits none, and returns how many those are.
func (b *Batch) fill(trials []Trial) int {
	for i := range b.slots {
		slot := &b.slots[i]
		if i == len(trials) || len(trials[i].Frame) < ethernetHeader || len(trials[i].Frame) > len(slot.Frame) {
			slot.Length = 0
			return i
		}
		slot.Length = uint32(copy(slot.Frame[:], trials[i].Frame))
		*metadataOf(slot) = trials[i].metadata(b.maps.clock.Simulated())
	}
	return len(b.slots)
}

func metadataOf(slot *bpf.Slot) *bpf.Trial { return &bpf.View[bpf.Trial](slot.Metadata.Words[:])[0] }
