package probe

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// The oldest kernel that runs the limiter.
const floorMajor, floorMinor = 6, 1

// Kernel refuses a kernel that is too old.
func Kernel() error { return checkRelease(release()) }

func checkRelease(release string) error {
	var major, minor int
	if _, err := fmt.Sscanf(release, "%d.%d", &major, &minor); err != nil {
		return fmt.Errorf("kernel release %q: %w", release, err)
	}
	if major > floorMajor || major == floorMajor && minor >= floorMinor {
		return nil
	}
	return &Fault{
		"Linux " + release + " is too old",
		fmt.Sprintf("boot %d.%d or later", floorMajor, floorMinor),
	}
}

func release() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only on a bad pointer
	return unix.ByteSliceToString(name.Release[:])
}
