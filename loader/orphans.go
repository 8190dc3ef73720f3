package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/xdplimit/xdplimit/maps"
)

// namespacePin holds the namespace's name as /proc shows it, "net:[INODE]".
const namespacePin = "namespace"

func (f Folder) recordNamespace() error {
	name, err := os.Readlink("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	return maps.PutJSON(f.Pins, namespacePin, name)
}

// sweepOrphans removes the state of namespaces that were deleted with their
// limiter attached, since no detach can reach it any more. In doubt it stays.
func (f Folder) sweepOrphans() {
	parent := maps.Pins(filepath.Dir(string(f.Pins)))
	names, _ := parent.Names(folderPrefix)
	for _, name := range names {
		other := Folder{maps.Pins(parent.Path(name))}
		var namespace string
		if other != f && maps.GetJSON(other.Pins, namespacePin, &namespace) == nil && !other.holdsAny() && !inUse(namespace) {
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

// inUse reports whether a process or a mount may be keeping a namespace alive.
func inUse(namespace string) bool {
	mounts, err := os.ReadFile("/proc/1/mountinfo")
	if err != nil || strings.Contains(string(mounts), namespace) {
		return true
	}
	links, _ := filepath.Glob("/proc/[0-9]*/ns/net")
	return slices.ContainsFunc(links, func(link string) bool {
		name, err := os.Readlink(link)
		return name == namespace || err != nil && !errors.Is(err, fs.ErrNotExist)
	})
}
