package loader

import (
	"errors"
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
)

const buildPin, xdpPin = "build", "program_xdp"

// Build says which programs are loaded.
type Build struct {
	Object  string `json:"object"`
	Structs string `json:"structs"` // see structsDigest
}

// Outdated reports that attaching again would load another program.
func (b Build) Outdated() bool { return b.Object != bpf.Digest() }

// Programs are loaded programs.
type Programs struct {
	Xdplimit       *ebpf.Program `ebpf:"xdplimit"`
	XdplimitEntry  *ebpf.Program `ebpf:"xdplimit_entry"`
	StampDeparture *ebpf.Program `ebpf:"stamp_departure"`
	NoteOutgoing   *ebpf.Program `ebpf:"note_outgoing"`

	pinned bool
}

// Close releases the programs.
func (p *Programs) Close() (err error) {
	for _, program := range p.byPin() {
		err = errors.Join(err, (*program).Close())
	}
	return err
}

// loadTunnelEntry is done only for a tunnel, since this program alone needs the JIT compiler.
func loadTunnelEntry(m *maps.Maps) (*ebpf.Program, error) {
	var loaded struct {
		Program *ebpf.Program `ebpf:"xdplimit_tunnel_entry"`
	}
	err := load(m, &loaded, nil)
	return loaded.Program, err
}

func (p *Programs) byPin() map[string]**ebpf.Program {
	return map[string]**ebpf.Program{
		xdpPin: &p.Xdplimit, "program_entry": &p.XdplimitEntry,
		"program_stamp": &p.StampDeparture, "program_outgoing": &p.NoteOutgoing,
	}
}

// spec describes the shipped object, fitted to the given maps.
func spec(m *maps.Maps) (*ebpf.CollectionSpec, error) {
	spec, err := bpf.Spec()
	if err != nil {
		return nil, err
	}
	bpf.Finish(spec)
	spec.Maps["direct_connections"].ValueSize = m.DirectConnections.ValueSize()
	return spec, spec.Variables["connection_block_mask"].Set(m.ConnectionBlocks() - 1)
}

func load(m *maps.Maps, to any, settings map[string]any) error {
	spec, err := spec(m)
	if err != nil {
		return err
	}
	for name, value := range settings {
		if err := spec.Variables[name].Set(value); err != nil {
			return err
		}
	}
	if err := spec.LoadAndAssign(to, &ebpf.CollectionOptions{MapReplacements: m.ByName()}); err != nil {
		return fmt.Errorf("load the BPF program: %w", err)
	}
	return nil
}

// Load loads the shipped programs, to work on the given maps.
func Load(m *maps.Maps) (*Programs, error) {
	p := &Programs{}
	return p, load(m, p, chosenPortBit())
}

// LoadForTrials loads the XDP program alone.
func LoadForTrials(m *maps.Maps) (*ebpf.Program, error) {
	var loaded struct {
		Program *ebpf.Program `ebpf:"xdplimit"`
	}
	err := load(m, &loaded, nil)
	return loaded.Program, err
}

// hasOwnStructs reports whether this binary and the running program agree on every map.
func (f Folder) hasOwnStructs() (bool, error) {
	var b Build
	if err := maps.GetJSON(f.Pins, buildPin, &b); isHindrance(err) || !b.Outdated() {
		return err == nil, err
	}
	own, err := structsDigest()
	return b.Structs == own, err
}

// Renew gives the limiter this binary's programs and derived maps, unless it can
// use the maps that are there. Until the end, no binary will open the folder.
func (f Folder) Renew() error {
	if same, err := f.hasOwnStructs(); same || err != nil {
		return err
	}
	m, err := maps.Renew(f.Pins, maps.SystemClock{})
	if err != nil {
		return f.Damaged(err)
	}
	defer m.Close()
	programs, err := Load(m)
	if err != nil {
		return probe.BlameKernel(err)
	}
	defer programs.Close()
	if err := f.Remove(buildPin); err != nil {
		return err
	}
	if err := m.StoreDerived(); err != nil {
		return err
	}
	_, err = f.Adopt(m, programs)
	return err
}

// Build returns what is pinned. It has no object if an upgrade was cut short.
func (f Folder) Build() (b Build) {
	_ = maps.GetJSON(f.Pins, buildPin, &b)
	return b
}

// Pinned opens the programs that are in use.
func (f Folder) Pinned() (p *Programs, err error) {
	p = &Programs{pinned: true}
	for name, program := range p.byPin() {
		if *program, err = ebpf.LoadPinnedProgram(f.Path(name), nil); err != nil {
			return nil, errors.Join(f.Damaged(err), p.Close())
		}
	}
	return p, nil
}

// PinnedForTrials opens the XDP program alone.
func (f Folder) PinnedForTrials() (*ebpf.Program, error) {
	program, err := ebpf.LoadPinnedProgram(f.Path(xdpPin), nil)
	if err != nil {
		return nil, f.Damaged(err)
	}
	return program, nil
}

// Latest returns this binary's programs: the pinned ones, if they are the same.
func (f Folder) Latest(m *maps.Maps) (*Programs, error) {
	if !f.Build().Outdated() {
		if p, err := f.Pinned(); err == nil {
			return p, nil
		}
	}
	return Load(m)
}

// Adopt pins the programs and has the links' entry call the new one, which no driver notices.
// It reports whether there was anything to do.
func (f Folder) Adopt(m *maps.Maps, p *Programs) (bool, error) {
	if p.pinned {
		return false, nil
	}
	structs, err := structsDigest()
	if err != nil {
		return false, err
	}
	// The object's digest is cleared first and written last, so that an upgrade cut short is done again.
	if err := maps.PutJSON(f.Pins, buildPin, Build{Structs: f.Build().Structs}); err != nil {
		return false, err
	}
	for name, program := range p.byPin() {
		if err := f.Pin(name, *program); err != nil {
			return false, err
		}
	}
	if err := m.Programs.Put(uint32(0), p.Xdplimit); err != nil {
		return false, err
	}
	p.pinned = true
	return true, maps.PutJSON(f.Pins, buildPin, Build{bpf.Digest(), structs})
}
