// Package lab builds throwaway networks for the demo and the tests.
//
// Nothing in a lab has a name in the file system or a route out. File descriptors alone hold it, so
// the kernel takes it down when the process ends, however it ends.
package lab

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Lab owns namespaces and file systems. The zero value is an empty lab.
type Lab struct {
	closers []func() error
}

// Close kills the processes that were started in the lab and releases everything in it.
func (l *Lab) Close() error {
	var errs []error
	for _, closer := range slices.Backward(l.closers) {
		errs = append(errs, closer())
	}
	l.closers = nil
	return errors.Join(errs...)
}

// BPFFS makes a BPF file system that is mounted nowhere, and returns a path that leads into it for
// this process and for others with the same privileges. What is pinned there goes with the lab.
func (l *Lab) BPFFS() (string, error) {
	config, err := unix.Fsopen("bpf", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return "", fmt.Errorf("open a BPF file system: %w", err)
	}
	defer unix.Close(config)
	if err := unix.FsconfigCreate(config); err != nil {
		return "", fmt.Errorf("create a BPF file system: %w", err)
	}
	root, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
	if err != nil {
		return "", fmt.Errorf("mount a BPF file system: %w", err)
	}
	l.closers = append(l.closers, func() error { return unix.Close(root) })
	return descriptorPath(root), nil
}

func descriptorPath(fd int) string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd)
}
