package probe

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// The oldest mainline kernel that runs the limiter.
const floorMajor, floorMinor = 6, 1

// BlameKernel explains a failure to load the programs by the kernel's age, if
// it is old. The version alone proves nothing: RHEL 9's 5.14 has the BPF of 6.12.
func BlameKernel(loadErr error) error {
	if loadErr == nil || !belowFloor(release()) {
		return loadErr
	}
	return &Fault{
		fmt.Sprintf("Linux %s is too old (%v)", release(), loadErr),
		fmt.Sprintf("boot %d.%d or later", floorMajor, floorMinor),
	}
}

// kernelFinding tries the load only where the version leaves a doubt.
func kernelFinding(tryLoad func() error) Finding {
	name := "Linux " + release()
	switch {
	case !belowFloor(release()):
		return Judge("kernel", nil, OK, name)
	case Privileges() != nil:
		return Judge("kernel", &Fault{name + " works only if it has the BPF of a later version", "run doctor with sudo to try it"}, Warning, "")
	}
	return Judge("kernel", BlameKernel(tryLoad()), Problem, name+", which loads the program")
}

func belowFloor(release string) bool {
	var major, minor int
	_, _ = fmt.Sscanf(release, "%d.%d", &major, &minor) // an unreadable one counts as old
	return major < floorMajor || major == floorMajor && minor < floorMinor
}

func release() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only on a bad pointer
	return unix.ByteSliceToString(name.Release[:])
}
