//go:build vm

package devices

import (
	"errors"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/maps"
)

func TestVerifierHasRoomToSpare(t *testing.T) {
	const limit = 1_000_000 // BPF_COMPLEXITY_LIMIT_INSNS
	var store maps.Handles
	m, err := maps.Create(&store, maps.SystemClock{})
	testbed.Check(t, err)
	defer m.Close()
	programs, err := loader.Load(m)
	if refusal, ok := errors.AsType[*ebpf.VerifierError](err); ok {
		t.Fatalf("%-40v", refusal) // the end of its log
	}
	testbed.Check(t, err)
	defer programs.Close()
	for name, program := range map[string]*ebpf.Program{
		"xdplimit": programs.Xdplimit, "note_outgoing": programs.NoteOutgoing, "stamp_departure": programs.StampDeparture,
	} {
		info, err := program.Info()
		testbed.Check(t, err)
		verified, _ := info.VerifiedInstructions()
		t.Logf("%s: the verifier went through %d instructions", name, verified)
		if verified == 0 || verified >= limit/2 {
			t.Errorf("%s: want fewer than %d", name, limit/2)
		}
	}
}
