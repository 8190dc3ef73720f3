package probe

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Owner refuses a state folder that a stranger made, as anyone can in a BPF
// file system of mode 1777. Its owner could take the lock, or move the pins.
func Owner(dir string) error {
	var folder, above unix.Stat_t
	if unix.Lstat(dir, &folder) != nil || unix.Stat(filepath.Dir(dir), &above) != nil {
		return nil // using it will tell why
	}
	trusted := folder.Uid == 0 || folder.Uid == above.Uid || int(folder.Uid) == os.Geteuid()
	if trusted || above.Mode&unix.S_IWOTH == 0 {
		return nil
	}
	return &Fault{
		fmt.Sprintf("%s belongs to user %d, who could tamper with the limiter", dir, folder.Uid),
		fmt.Sprintf(`remove it, after "xdplimit detach --force" if a limiter runs; if it is a service's, run "chmod o-w %s"`, Word(filepath.Dir(dir))),
	}
}
