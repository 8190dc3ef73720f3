package loader

import (
	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/bpf"
)

// TryLoad shows whether the kernel takes the programs, and leaves nothing behind.
func TryLoad() error {
	spec, err := bpf.Spec()
	if err != nil {
		return err
	}
	collection, err := ebpf.NewCollection(spec)
	if err == nil {
		collection.Close()
	}
	return err
}
