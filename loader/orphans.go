package loader

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/loader/clsact"
	"github.com/xdplimit/xdplimit/maps"
)

const namespacePin = "namespace"

// namespace is how a network namespace shows in /proc. Both numbers are reused
// once it is deleted, which can only put off a sweep.
type namespace struct {
	Name  string `json:"name"`  // "net:[INODE]", as a mount of it is called
	Inode uint64 `json:"inode"` // of net/dev, which unlike ns/net anyone can read of any process
}

func (f Folder) recordNamespace() error {
	var dev unix.Stat_t
	name, err := os.Readlink("/proc/thread-self/ns/net")
	if err := errors.Join(err, unix.Stat("/proc/thread-self/net/dev", &dev)); err != nil {
		return fmt.Errorf("identify the network namespace: %w", err)
	}
	return maps.PutJSON(f.Pins, namespacePin, namespace{name, dev.Ino})
}

// sweepOrphans removes the state of namespaces that were deleted with their
// limiter attached, since no detach can reach it any more. In doubt it stays.
func (f Folder) sweepOrphans() {
	for _, other := range f.others() {
		other.removeIfOrphaned()
	}
}

// others returns the folders of other namespaces.
func (f Folder) others() (folders []Folder) {
	parent := maps.Pins(f.parent())
	names, _ := parent.Names(folderPrefix)
	for _, name := range names {
		if other := (Folder{maps.Pins(parent.Path(name))}); other != f {
			folders = append(folders, other)
		}
	}
	return folders
}

func (f Folder) removeIfOrphaned() {
	var n namespace
	if maps.GetJSON(f.Pins, namespacePin, &n) == nil && !f.holdsAny() && !n.inUse() {
		_ = errors.Join(os.RemoveAll(string(f.Staging().Pins)), os.RemoveAll(string(f.Pins)))
	}
}

// holdsAny reports whether a link may still be on an interface, in any namespace.
func (f Folder) holdsAny() bool {
	indexes, err := clsact.Numbered(f.Pins, linkPrefix)
	return err != nil || slices.ContainsFunc(indexes, func(index int) bool {
		info, err := f.linkInfo(index)
		return isHindrance(err) || err == nil && info.XDP().Ifindex != 0
	})
}

// inUse reports whether a process or a mount may be keeping the namespace alive.
func (n namespace) inUse() bool {
	mounts, errMounts := procfs.GetProcMounts(1)
	processes, errProcesses := procfs.AllProcs()
	return errMounts != nil || errProcesses != nil ||
		slices.ContainsFunc(mounts, func(mount *procfs.MountInfo) bool { return mount.Root == n.Name }) ||
		slices.ContainsFunc(processes, func(process procfs.Proc) bool {
			var dev unix.Stat_t
			return unix.Stat(fmt.Sprintf("/proc/%d/net/dev", process.PID), &dev) == nil && dev.Ino == n.Inode
		})
}
