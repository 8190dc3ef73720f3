package loader

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps"
)

const (
	xdpPin   = "program_xdp"
	stampPin = "program_stamp"
	buildPin = "build"
)

// Build says which programs are loaded.
type Build struct {
	Object string `json:"object"`
	// Conntrack says that the program asks conntrack about replies, and
	// ConntrackSeen that the kernel had conntrack when the program was loaded.
	// Calling into a module takes CAP_SYS_ADMIN, so they may differ.
	Conntrack     bool `json:"conntrack"`
	ConntrackSeen bool `json:"conntrack_seen"`
}

// Outdated reports that attaching again would load a better program.
func (b Build) Outdated() bool {
	return b.Object != bpf.Digest() || !b.ConntrackSeen && hasConntrack()
}

func hasConntrack() bool {
	_, err := os.Stat("/proc/sys/net/netfilter/nf_conntrack_max")
	return err == nil
}

// Programs are loaded programs.
type Programs struct {
	bpf.Programs
	build  Build
	pinned bool
}

// Load loads the shipped object, to work on the given maps.
func Load(m *maps.Maps, conntrack bool) (*Programs, error) {
	spec, err := bpf.Spec()
	if err != nil {
		return nil, err
	}
	if !conntrack {
		withoutConntrack(spec)
	}
	p := &Programs{build: Build{Object: bpf.Digest(), Conntrack: conntrack}}
	if err := spec.LoadAndAssign(&p.Programs, &ebpf.CollectionOptions{MapReplacements: m.ByName()}); err != nil {
		return nil, fmt.Errorf("load the BPF program: %w", err)
	}
	return p, nil
}

// withoutConntrack makes the program's only kernel function calls return NULL.
func withoutConntrack(spec *ebpf.CollectionSpec) {
	for _, program := range spec.Programs {
		for i, ins := range program.Instructions {
			if ins.IsKfuncCall() {
				program.Instructions[i] = asm.Mov.Imm(asm.R0, 0).WithSource(ins.Source())
			}
		}
	}
}

// Build returns what is pinned; nothing, if an upgrade was cut short.
func (f Folder) Build() (b Build) {
	_ = maps.GetJSON(f.Pins, buildPin, &b)
	return b
}

// Pinned opens the programs that are in use.
func (f Folder) Pinned() (*Programs, error) {
	p := &Programs{build: f.Build(), pinned: true}
	var errXDP, errStamp error
	p.Xdplimit, errXDP = ebpf.LoadPinnedProgram(f.Path(xdpPin), nil)
	p.StampDeparture, errStamp = ebpf.LoadPinnedProgram(f.Path(stampPin), nil)
	if err := errors.Join(errXDP, errStamp); err != nil {
		return nil, errors.Join(f.Damaged(err), p.Close())
	}
	return p, nil
}

// Latest returns this binary's programs: the pinned ones, if they are the same.
func (f Folder) Latest(m *maps.Maps) (*Programs, error) {
	build, conntrack := f.Build(), hasConntrack()
	current := build.Object == bpf.Digest()
	if conntrack && (!current || !build.Conntrack) {
		if p, err := Load(m, true); err == nil {
			p.build.ConntrackSeen = true
			return p, nil
		}
	}
	if current && build.ConntrackSeen == conntrack {
		if p, err := f.Pinned(); err == nil {
			return p, nil
		}
	}
	p, err := Load(m, false)
	if err == nil {
		p.build.ConntrackSeen = conntrack
	}
	return p, err
}

// Adopt pins the programs and moves every link to them, which no packet and no
// driver notices. It reports whether there was anything to do.
func (f Folder) Adopt(p *Programs) (bool, error) {
	if p.pinned {
		return false, nil
	}
	// The build goes first and comes last, so that an upgrade cut short is done again.
	if err := f.Remove(buildPin); err != nil {
		return false, err
	}
	if err := errors.Join(f.Pin(xdpPin, p.Xdplimit), f.Pin(stampPin, p.StampDeparture)); err != nil {
		return false, err
	}
	if err := f.updateLinks(p.Xdplimit); err != nil {
		return false, err
	}
	p.pinned = true
	return true, maps.PutJSON(f.Pins, buildPin, p.build)
}
