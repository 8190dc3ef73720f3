package control

import (
	"fmt"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/loader/probe"
)

// programName is what the kernel calls the XDP program.
const programName = "xdplimit"

// PinnedElsewhere is for when no state was found. It names an interface that runs the
// limiter's program even so, and returns nil if there is none, or it may not look.
func PinnedElsewhere() error {
	links, _ := probe.Links()
	for _, link := range links {
		if xdp := link.Attrs().Xdp; xdp != nil && xdp.Attached && isOwnProgram(xdp.ProgId) {
			return fmt.Errorf("a limiter pinned elsewhere filters %s: "+
				"give the --bpffs that it was attached with (sudo drops XDPLIMIT_BPFFS)", link.Attrs().Name)
		}
	}
	return nil
}

func isOwnProgram(id uint32) bool {
	program, err := ebpf.NewProgramFromID(ebpf.ProgramID(id))
	if err != nil {
		return false
	}
	defer program.Close()
	info, err := program.Info()
	return err == nil && info.Name == programName
}
