package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// Namespace is an anonymous network namespace.
type Namespace struct {
	// Netlink edits the namespace's links, addresses and routes from any goroutine.
	Netlink *netlink.Handle

	handle netns.NsHandle
	jobs   chan func() // run by the thread that lives in the namespace
}

// settings make addresses usable at once, keep an idle link quiet, and let forged sources reach
// sockets whatever the machine's own settings are.
var settings = map[string]string{
	"ipv4/conf/all/rp_filter":                "0",
	"ipv4/conf/default/rp_filter":            "0",
	"ipv6/conf/all/accept_dad":               "0",
	"ipv6/conf/default/accept_dad":           "0",
	"ipv6/conf/default/router_solicitations": "0",
}

// Namespace makes a network namespace that has only its loopback interface, which is up.
func (l *Lab) Namespace() (*Namespace, error) {
	n := &Namespace{handle: netns.None(), jobs: make(chan func())}
	l.closers = append(l.closers, n.close)
	go n.reside(func() {})
	if err := n.onResidentThread(n.create); err != nil {
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	return n, nil
}

// reside runs the jobs on a thread of their own. It never unlocks, so the thread ends with it, and
// the processes that the thread started get their parent-death signal.
func (n *Namespace) reside(settled func()) {
	runtime.LockOSThread()
	settled()
	if unix.Gettid() == unix.Getpid() {
		// The main thread cannot end, and /proc/self shows its namespace as the whole process's.
		// Hold it until another thread has taken the work.
		taken := make(chan struct{})
		go n.reside(func() { close(taken) })
		<-taken
		runtime.UnlockOSThread()
		return
	}
	for job := range n.jobs {
		job()
	}
}

func (n *Namespace) onResidentThread(job func() error) error {
	done := make(chan error)
	n.jobs <- func() { done <- job() }
	return <-done
}

func (n *Namespace) create() (err error) {
	if n.handle, err = netns.New(); err != nil {
		return err
	}
	if n.Netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return err
	}
	for name, value := range settings {
		// A kernel booted with ipv6.disable=1 lacks half of them.
		if err := writeSetting(name, value); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return n.Netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}})
}

func (n *Namespace) close() error {
	close(n.jobs)
	if n.Netlink != nil {
		n.Netlink.Close()
	}
	if !n.handle.IsOpen() {
		return nil
	}
	return n.handle.Close()
}

// Do calls f inside the namespace, on the calling goroutine. Sockets that f opens stay in the
// namespace; goroutines that it starts are outside it. Calls may nest and may run concurrently.
func (n *Namespace) Do(f func() error) (err error) {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		runtime.UnlockOSThread()
		return fmt.Errorf("find this thread's network namespace: %w", err)
	}
	defer home.Close()
	defer func() {
		if stuck := netns.Set(home); stuck != nil {
			// Left locked, the thread is never lent to another goroutine.
			err = errors.Join(err, fmt.Errorf("leave a network namespace: %w", stuck))
			return
		}
		runtime.UnlockOSThread()
	}()
	if err := netns.Set(n.handle); err != nil {
		return fmt.Errorf("enter a network namespace: %w", err)
	}
	return f()
}

// Path names the namespace to other programs, as in "nsenter --net=PATH".
func (n *Namespace) Path() string { return descriptorPath(n.FD()) }

// FD is the namespace's descriptor, for moving links into it. The namespace keeps owning it.
func (n *Namespace) FD() int { return int(n.handle) }

// Set writes a setting below /proc/sys/net, such as "ipv4/ip_forward".
func (n *Namespace) Set(name, value string) error {
	return n.Do(func() error { return writeSetting(name, value) })
}

func writeSetting(name, value string) error {
	return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0)
}
