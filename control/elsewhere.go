package control

import (
	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/loader/probe"
)

// programName is what the kernel calls the XDP program.
const programName = "xdplimit"

// FilteredInterface names an interface that runs the limiter's program, wherever
// its state is pinned. It returns "" if there is none, or it may not look.
func FilteredInterface() string {
	links, _ := probe.Links()
	for _, link := range links {
		if xdp := link.Attrs().Xdp; xdp != nil && xdp.Attached && isOwnProgram(xdp.ProgId) {
			return link.Attrs().Name
		}
	}
	return ""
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
