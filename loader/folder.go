// Package loader loads the programs, attaches them to interfaces, and keeps
// both pinned. It acts on the calling thread's network namespace.
package loader

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/loader/outgoing"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/loader/queue"
	"github.com/xdplimit/xdplimit/maps"
)

// DefaultBPFFS is where state is pinned unless the user says otherwise.
const DefaultBPFFS = "/sys/fs/bpf"

// Layout numbers the meaning of the pins that cannot be made anew: their names,
// the JSON, and maps.Lasting with the structs in them. Changing any of those
// takes a new number, and a migration in package upgrade.
const Layout = 2

const (
	folderPrefix = "netns_"
	layoutPrefix = "layout_"
)

// ErrNotAttached means that this network namespace has no limiter.
var ErrNotAttached = errors.New(`nothing is attached: start with "xdplimit attach IFACE --capacity auto"`)

// ErrOtherVersion means that the limiter must be upgraded before this binary can read it.
var ErrOtherVersion = errors.New("the running limiter is from another version of xdplimit")

// Folder holds the pins of one network namespace's limiter.
type Folder struct{ maps.Pins }

// Locate returns the folder of this namespace, which need not exist.
func Locate(bpffs string) (Folder, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return Folder{}, err
	}
	defer unix.Close(socket)
	// Unlike a namespace's inode number, its cookie is never reused.
	cookie, err := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if err != nil {
		return Folder{}, fmt.Errorf("identify the network namespace: %w", err)
	}
	if bpffs == "" {
		bpffs = DefaultBPFFS
	}
	return Folder{maps.Pins(filepath.Join(bpffs, "xdplimit", fmt.Sprint(folderPrefix, cookie)))}, nil
}

// Exists reports whether there is anything to detach or clean up.
func (f Folder) Exists() (bool, error) {
	_, err := os.Stat(string(f.Pins))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// Open opens the limiter's maps. A limiter exists once its first link is
// pinned; anything less is what a killed attach or detach left.
func (f Folder) Open() (*maps.Maps, error) {
	if err := probe.Owner(f.parent()); err != nil {
		return nil, err
	}
	names, err := f.Names("")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	has := func(prefix string) int {
		return slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, prefix) })
	}
	layout := Layout
	if i := has(layoutPrefix); i >= 0 {
		layout, _ = strconv.Atoi(strings.TrimPrefix(names[i], layoutPrefix))
	}
	switch {
	case layout < 1 || layout > Layout:
		return nil, fmt.Errorf("%s has state of layout %d, and this xdplimit reads layout %d: "+
			`use the version that made it, or run "xdplimit detach" and attach again`, f.Pins, layout, Layout)
	case has(linkPrefix) < 0:
		return nil, ErrNotAttached
	case has(layoutPrefix) < 0:
		return nil, f.Damaged(errors.New("it does not say its layout"))
	case layout < Layout || has(UpgradingPin) >= 0:
		return nil, f.otherVersion()
	}
	if same, err := f.hasOwnStructs(); err != nil {
		return nil, f.Damaged(err)
	} else if !same {
		return nil, f.otherVersion()
	}
	m, err := maps.Open(f.Pins, maps.SystemClock{})
	if err != nil {
		return nil, f.Damaged(err)
	}
	return m, nil
}

func (f Folder) otherVersion() error {
	interfaces, err := f.Interfaces()
	if len(interfaces) == 0 {
		return cmp.Or(err, ErrNotAttached)
	}
	i := max(slices.IndexFunc(interfaces, func(i Interface) bool { return !i.Gone }), 0)
	return fmt.Errorf("%w: %s to upgrade it in place", ErrOtherVersion, probe.Run("xdplimit attach %s", probe.Word(interfaces[i].Name)))
}

// Replaced reports whether the folder no longer holds these maps, as after a
// detach or an upgrade. Being unable to look is no sign of that.
func (f Folder) Replaced(m *maps.Maps) bool {
	pinned, err := f.Get("direct_generation_pairs")
	if err != nil {
		return !isHindrance(err)
	}
	defer pinned.Close()
	theirs, errTheirs := pinned.Info()
	ours, errOurs := m.DirectGenerationPairs.Info()
	if errTheirs != nil || errOurs != nil {
		return false
	}
	theirID, _ := theirs.ID()
	ourID, _ := ours.ID()
	return theirID != ourID
}

// Damaged explains a failure to read the folder. Without the lock, a detach
// may have come between.
func (f Folder) Damaged(cause error) error {
	if isHindrance(cause) {
		return f.explain(cause)
	}
	if links, err := f.Names(linkPrefix); len(links) == 0 && !isHindrance(err) {
		return ErrNotAttached
	}
	return fmt.Errorf(`the state in %s is damaged (%w): run "xdplimit detach" and attach again`, f.Pins, cause)
}

// isHindrance reports whether an error is about this process or the mount, and so says nothing of the state.
func isHindrance(err error) bool {
	return slices.ContainsFunc([]error{fs.ErrPermission, unix.EROFS, unix.EMFILE, unix.ENFILE, unix.ENOMEM},
		func(hindrance error) bool { return errors.Is(err, hindrance) })
}

func (f Folder) explain(err error) error {
	if errors.Is(err, unix.EROFS) {
		return &probe.Fault{
			Problem: f.parent() + " is on a read-only file system, where the kernel lets no pin be opened",
			Remedy:  `mount it again with "-o remount,rw"`,
		}
	}
	return err
}

// Create starts a limiter, in place of whatever a killed command left.
func (f Folder) Create() (*maps.Maps, error) {
	if err := f.Destroy(); err != nil {
		return nil, err
	}
	f.sweepOrphans()
	return f.Fill()
}

// Fill makes the folder, and in it the maps of a limiter that has no policy yet.
func (f Folder) Fill() (*maps.Maps, error) {
	if err := os.Mkdir(string(f.Pins), 0o700); err != nil {
		return nil, f.explain(err)
	}
	if err := maps.PutJSON(f.Pins, fmt.Sprint(layoutPrefix, Layout), Layout); err != nil {
		return nil, err
	}
	if err := f.recordNamespace(); err != nil {
		return nil, err
	}
	m, err := maps.Create(f.Pins, maps.SystemClock{})
	return m, probe.BlameKernel(err)
}

// Destroy detaches everything and removes the folder, whatever is in it.
func (f Folder) Destroy() error {
	names, _ := f.Names(linkPrefix)
	for _, name := range names {
		_ = f.unlink(name) // removing its pin ends a link too, only a moment later
	}
	return f.explain(errors.Join(outgoing.Remove(f.Pins), queue.Remove(f.Pins), f.Staging().Abandon(), os.RemoveAll(string(f.Pins))))
}
