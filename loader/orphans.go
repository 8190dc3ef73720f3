package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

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
	parent := maps.Pins(filepath.Dir(string(f.Pins)))
	names, _ := parent.Names(folderPrefix)
	for _, name := range names {
		other := Folder{maps.Pins(parent.Path(name))}
		var n namespace
		if other != f && maps.GetJSON(other.Pins, namespacePin, &n) == nil && !other.holdsAny() && !n.inUse() {
			_ = other.Destroy()
		}
	}
}

func (f Folder) holdsAny() bool {
	names, err := f.Names(linkPrefix)
	return err != nil || slices.ContainsFunc(names, func(name string) bool {
		var index int
		_, err := fmt.Sscanf(name, linkPrefix+"%d", &index)
		return err != nil || f.holds(index)
	})
}

// inUse reports whether a process or a mount may be keeping the namespace alive.
func (n namespace) inUse() bool {
	mounts, err := os.ReadFile("/proc/1/mountinfo")
	if err != nil || strings.Contains(string(mounts), n.Name) {
		return true
	}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	return slices.ContainsFunc(processes, func(process string) bool {
		var dev unix.Stat_t
		return unix.Stat(process+"/net/dev", &dev) == nil && dev.Ino == n.Inode
	})
}
