package maps

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/bpf"
)

// Trial is a made-up packet for the program to judge. See trial.h.
type Trial struct {
	Frame  []byte
	Length int    // of the whole frame, of which Frame may be only the start
	At     uint64 // by the program's clock
	Dry    bool   // charge and count nothing
}

const (
	trialBytes     = 24
	ethernetHeader = 14
	// The parser looks further than the first of these only past IPv6 extension
	// headers, which the second holds at their largest. The first fits one page.
	usualFrame   = 3072
	largestFrame = 17 << 10
)

// From enum xdp_action.
const (
	xdpPass = 2
	xdpSend = 3
)

// encode returns the frame behind its metadata, and that metadata, to which the verdict comes back.
func (t Trial) encode(replayed bool) ([]byte, *bpf.Trial) {
	kept := min(len(t.Frame), largestFrame)
	if kept > usualFrame && binary.BigEndian.Uint16(t.Frame[ethernetHeader-2:]) == unix.ETH_P_IP {
		kept = usualFrame
	}
	size := trialBytes + max(kept, ethernetHeader)
	data := bpf.View[byte](make([]uint64, (size+7)/8))[:size] // aligned for the metadata
	copy(data[trialBytes:], t.Frame)
	trial := &bpf.View[bpf.Trial](data)[0]
	*trial = t.metadata(replayed)
	return data, trial
}

func (t Trial) metadata(replayed bool) bpf.Trial {
	flags := bpf.Flag[uint8](bpf.IsDry, t.Dry) | bpf.Flag[uint8](bpf.IsReplayed, replayed)
	return bpf.Trial{Time: t.At, Length: uint32(t.Length), Magic: bpf.TrialMagic, Flags: flags}
}

// Try runs a program that was loaded with these maps on one packet. It needs no lock.
func (m *Maps) Try(program *ebpf.Program, manifest *Manifest, t Trial) (Verdict, error) {
	data, trial := t.encode(m.clock.Simulated())
	action, err := run(program, data, data)
	if err != nil {
		return Verdict{}, err
	}
	return t.verdict(manifest, trial, action, data[trialBytes:]), nil
}

// run takes a frame behind its metadata. What the program leaves of them goes to out, which may be nil.
func run(program *ebpf.Program, data, out []byte) (uint32, error) {
	context := []uint32{trialBytes, uint32(len(data)), 0, 0, 0, 0} // struct xdp_md: data, data_end, data_meta
	action, err := program.Run(&ebpf.RunOptions{Data: data, DataOut: out, Context: context})
	if err != nil {
		return 0, fmt.Errorf("run the program on a packet: %w", err)
	}
	return action, nil
}

func (t Trial) verdict(manifest *Manifest, trial *bpf.Trial, action uint32, frame []byte) Verdict {
	g := manifest.Current
	if manifest.Fallback != nil && t.At >= manifest.Deadline {
		g = manifest.Fallback
	}
	verdict := verdictOf(trial, g, manifest)
	verdict.Drop = action != xdpPass
	if action == xdpSend {
		verdict.Answer = bytes.Clone(frame)
	}
	return verdict
}
