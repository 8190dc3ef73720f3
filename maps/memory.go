package maps

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"

	"github.com/cilium/ebpf"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps/compiler"
	"github.com/xdplimit/xdplimit/policy"
)

const mebibyte = 1 << 20

// Memory returns about how many bytes of kernel memory a limiter with this
// policy takes. It refuses a policy that Commit would for its size.
func Memory(p *policy.Policy) (uint64, error) {
	_, tables, err := compiler.Plan(Setting{Policy: p}, machine(SystemClock{}), nil, nil)
	if err != nil {
		return 0, err
	}
	total, err := fixedMemory()
	if err != nil {
		return 0, err
	}
	total += tableMemory(tables)
	counted := map[string]bool{}
	for _, list := range p.StoredLists() {
		if counted[list.Digest] {
			continue
		}
		packed, err := list.Packed()
		if err != nil {
			return 0, err
		}
		counted[list.Digest] = true
		total += uint64(len(packed))
	}
	return total, checkMemory(tables)
}

// fixedMemory is what the programs take, and the maps that every policy has.
func fixedMemory() (uint64, error) {
	const slotBytes, hashBucketBytes, programBytes = 8, 16, mebibyte / 4
	spec, err := bpf.Spec()
	if err != nil {
		return 0, err
	}
	total := uint64(programBytes + connectionBytes(SystemClock{}))
	for _, m := range spec.Maps {
		each := map[ebpf.MapType]int{
			ebpf.Array: int(m.ValueSize), ebpf.PerCPUArray: int(m.ValueSize) * ebpf.MustPossibleCPU(),
			ebpf.ArrayOfMaps: slotBytes, ebpf.Hash: hashBucketBytes,
		}[m.Type]
		total += uint64(each) * uint64(m.MaxEntries)
	}
	return total, nil
}

// tableMemory counts whole chunks, each with a page for the kernel's header.
func tableMemory(tables []compiler.NewTable) uint64 {
	return uint64(len(chunksOf(tables)) * (chunkBytes + os.Getpagesize()))
}

func checkMemory(tables []compiler.NewTable) error {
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
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	info, err := proc.Meminfo()
	if err != nil || info.MemAvailableBytes == nil {
		return 0, fmt.Errorf("read the available memory: %w", cmp.Or(err, fs.ErrNotExist))
	}
	return *info.MemAvailableBytes, nil
}

func totalMemory() uint64 {
	var host unix.Sysinfo_t
	_ = unix.Sysinfo(&host) // fails only on a bad pointer
	return host.Totalram * uint64(host.Unit)
}
