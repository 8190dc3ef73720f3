//go:build vm

package devices

import (
	"os/exec"
	"testing"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/internal/testbed"
)

// The object is loaded whole, with its calls into conntrack.
func TestVerifierHasRoomToSpare(t *testing.T) {
	const limit = 1_000_000 // BPF_COMPLEXITY_LIMIT_INSNS
	testbed.Check(t, exec.Command("modprobe", "nf_conntrack").Run())
	spec, err := bpf.Spec()
	testbed.Check(t, err)
	collection, err := ebpf.NewCollection(spec)
	testbed.Check(t, err)
	defer collection.Close()
	for name, program := range collection.Programs {
		info, err := program.Info()
		testbed.Check(t, err)
		verified, _ := info.VerifiedInstructions()
		t.Logf("%s: the verifier went through %d instructions", name, verified)
		if verified == 0 || verified >= limit/2 {
			t.Errorf("%s: want fewer than %d", name, limit/2)
		}
	}
}
