package control

import (
	"fmt"
	"strings"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/loader/probe"
)

// programName starts the names of the XDP programs.
const programName = "xdplimit"

// PinnedElsewhere is for when no state was found. It names an interface that runs the
// limiter's program even so, and returns nil if there is none, or it may not look.
func PinnedElsewhere() error {
	links, _ := probe.Links()
	for _, link := range links {
		if xdp := link.Attrs().Xdp; xdp != nil && xdp.Attached && isOwnProgram(xdp.ProgId) {
			return fmt.Errorf("a limiter pinned elsewhere filters %s: "+
				"give the --bpffs that it was attached with (sudo drops XDPLIMIT_BPFFS); "+
				`if it came from another network namespace, "xdplimit detach" takes it off`, link.Attrs().Name)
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
	return err == nil && strings.HasPrefix(info.Name, programName)
}
