package sockets

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Namespace is a network namespace, and its zero value is the process's own. It holds no
// descriptor, which would keep a container's interfaces alive after the container.
type Namespace struct {
	Inode uint64
	path  string
}

var errNoEntry = errors.New("it may be in a container, and looking there takes CAP_SYS_ADMIN")

// neighbours returns the namespaces that the process's own is linked to, as it is to its containers'.
func neighbours() (linked []Namespace) {
	_, _ = netlink.LinkList() // which makes the kernel give the namespace of each veth's peer an ID
	seen := map[uint64]bool{}
	for _, pattern := range []string{"/run/netns/*", "/proc/[0-9]*/ns/net"} {
		paths, _ := filepath.Glob(pattern) // fails only for a bad pattern
		for _, path := range paths {
			var stat unix.Stat_t
			if unix.Stat(path, &stat) == nil && !seen[stat.Ino] {
				seen[stat.Ino] = true
				if n := (Namespace{stat.Ino, path}); n.isLinked() {
					linked = append(linked, n)
				}
			}
		}
	}
	return linked
}

func (n Namespace) isLinked() bool {
	handle, err := n.open()
	if err != nil {
		return false
	}
	defer handle.Close()
	id, err := netlink.GetNetNsIdByFd(int(handle))
	return err == nil && id >= 0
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
