package maps

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

const mebibyte = 1 << 20

// Memory returns about how many bytes of kernel memory a limiter with this
// policy takes. It refuses a policy that Commit would for its size.
func Memory(p *policy.Policy) (uint64, error) {
	planner := newPlanner(nil)
	if _, err := planner.plan(Setting{Policy: p}); err != nil {
		return 0, err
	}
	total := fixedMemory() + tableMemory(planner.created)
	counted := map[string]bool{}
	for _, part := range slices.Concat(p.Lists()...) {
		if counted[part.Addresses.Digest] {
			continue
		}
		packed, err := part.Addresses.Packed()
		if err != nil {
			return 0, err
		}
		counted[part.Addresses.Digest] = true
		total += uint64(len(packed))
	}
	return total, checkMemory(planner.created)
}

func fixedMemory() uint64 {
	const hashBucket, programs = 16, mebibyte / 4
	return uint64(2*unsafe.Sizeof(bpf.Generation{})) + bpf.TableSlots*8 + bpf.MaxShares*hashBucket + programs +
		uint64(ebpf.MustPossibleCPU())*bpf.Rows*uint64(unsafe.Sizeof(bpf.Row{}))
}

func tableMemory(tables []newTable) (total uint64) {
	for _, t := range tables {
		total += t.bytes()
	}
	return total
}

func checkMemory(tables []newTable) error {
	needed := tableMemory(tables)
	if needed == 0 {
		return nil
	}
	available, err := availableMemory()
	if err != nil || needed <= available/2 {
		return err
	}
	return policy.Invalidf("the policy's tables need %d MiB, more than half of the %d MiB available: "+
		"lower sources, or give sliding windows fewer slices", needed/mebibyte, available/mebibyte)
}

func availableMemory() (uint64, error) {
	text, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), "MemAvailable:")
	var kibibytes uint64
	if _, err := fmt.Sscan(rest, &kibibytes); err != nil {
		return 0, fmt.Errorf("read MemAvailable in /proc/meminfo: %w", err)
	}
	return kibibytes << 10, nil
}
