package probe

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Privileges names the capabilities that the calling thread lacks.
func Privileges() error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return fmt.Errorf("read capabilities: %w", err)
	}
	if err := checkCapabilities(uint64(sets[1].Effective)<<32 | uint64(sets[0].Effective)); err != nil {
		return err
	}
	if inUserNamespace() {
		return &Fault{
			"capabilities in a user namespace, such as a rootless container's, do not count for BPF",
			"run xdplimit on the host, or in a container started by root",
		}
	}
	return nil
}

func checkCapabilities(effective uint64) error {
	has := func(capability int) bool { return effective&(1<<capability) != 0 }
	var missing []string
	if !has(unix.CAP_BPF) && !has(unix.CAP_SYS_ADMIN) {
		missing = append(missing, "CAP_BPF")
	}
	if !has(unix.CAP_NET_ADMIN) {
		missing = append(missing, "CAP_NET_ADMIN")
	}
	if !has(unix.CAP_PERFMON) && !has(unix.CAP_SYS_ADMIN) {
		missing = append(missing, "CAP_PERFMON")
	}
	if missing == nil {
		return nil
	}
	return &Fault{
		"this process lacks " + strings.Join(missing, ", "),
		"run it with sudo, or grant that to its service or container",
	}
}

// inUserNamespace goes by the inode number that the kernel reserves for the
// first user namespace.
func inUserNamespace() bool {
	name, err := os.Readlink("/proc/self/ns/user")
	return err == nil && name != "user:[4026531837]"
}
