package sockets

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Namespace is a network namespace, and its zero value is the process's own. It holds no
// descriptor, which would keep a container's interfaces alive after the container.
type Namespace struct {
	Inode uint64
	path  string
	id    int // by which our links name it
}

var errNoEntry = errors.New("it may be in a container, and looking there takes CAP_SYS_ADMIN")

// Neighbours returns the namespaces that the process's own is linked to, as it is to its containers'.
func Neighbours() (linked []Namespace) {
	_, _ = netlink.LinkList() // which makes the kernel give the namespace of each veth's peer an ID
	if !hasNeighbours() {
		return nil
	}
	seen := map[uint64]bool{}
	for _, path := range namespacePaths() {
		var stat unix.Stat_t
		if unix.Stat(path, &stat) == nil && !seen[stat.Ino] {
			seen[stat.Ino] = true
			n := Namespace{Inode: stat.Ino, path: path}
			if n.id = n.findID(); n.id >= 0 {
				linked = append(linked, n)
			}
		}
	}
	return linked
}

// hasNeighbours spares a host with no containers the look at every process.
func hasNeighbours() bool {
	request := nl.NewNetlinkRequest(unix.RTM_GETNSID, unix.NLM_F_DUMP)
	request.AddData(nl.NewRtGenMsg())
	ids, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWNSID)
	return err != nil || len(ids) > 0
}

func namespacePaths() []string {
	paths, _ := filepath.Glob("/run/netns/*")     // fails only for a bad pattern
	processes, _ := filepath.Glob("/proc/[0-9]*") // a longer pattern would list a folder of each
	for _, process := range processes {
		paths = append(paths, process+"/ns/net")
	}
	return paths
}

// findID is negative if the namespace is not linked.
func (n Namespace) findID() int {
	handle, err := n.open()
	if err != nil {
		return -1
	}
	defer handle.Close()
	id, err := netlink.GetNetNsIdByFd(int(handle))
	if err != nil {
		return -1
	}
	return id
}

func (n Namespace) open() (netns.NsHandle, error) {
	handle, err := netns.GetFromPath(n.path)
	if err != nil {
		return handle, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(int(handle), &stat); err != nil || stat.Ino != n.Inode {
		return netns.None(), errors.Join(fmt.Errorf("%s is another namespace now", n.path), handle.Close())
	}
	return handle, nil
}

// Do runs work in the namespace, and waits for it.
func (n Namespace) Do(work func() error) error {
	if n.path == "" {
		return work()
	}
	done := make(chan error)
	go func() { done <- n.visit(work) }()
	return <-done
}

// visit ends its goroutine's thread if that cannot come home.
func (n Namespace) visit(work func() error) error {
	runtime.LockOSThread()
	away := false
	defer func() {
		if !away {
			runtime.UnlockOSThread()
		}
	}()
	if unix.Gettid() == unix.Getpid() {
		return n.Do(work) // on another thread, since /proc/self shows this one's namespace to all
	}
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	if err := n.enter(); err != nil {
		return err
	}
	defer func() { away = netns.Set(home) != nil }()
	return work()
}

func (n Namespace) enter() error {
	handle, err := n.open()
	if err != nil {
		return err
	}
	defer handle.Close()
	if err = netns.Set(handle); errors.Is(err, unix.EPERM) {
		return errNoEntry
	}
	return err
}
