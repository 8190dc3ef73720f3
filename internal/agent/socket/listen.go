package socket

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// Listen makes a socket that only the process's user and a group, if one is named, can connect
// to. It replaces a socket that a dead process left, and nothing else.
func Listen(ctx context.Context, path, group string) (net.Listener, error) {
	gid, err := groupID(group)
	if err != nil {
		return nil, err
	}
	if err := os.Mkdir(filepath.Dir(path), 0o755); err == nil {
		_ = os.Chmod(filepath.Dir(path), 0o755) // whatever the umask is
	}
	removeIfStale(path)
	private := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		return errors.Join(conn.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) }), err)
	}}
	listener, err := private.Listen(ctx, "unix", path)
	if err != nil || group == "" {
		return listener, err
	}
	if err := share(path, gid); err != nil {
		return nil, errors.Join(fmt.Errorf("give %s to the group %s: %w", path, group, err), listener.Close())
	}
	return listener, nil
}

func groupID(group string) (int, error) {
	if id, err := strconv.ParseUint(group, 10, 31); err == nil || group == "" {
		return int(id), nil
	}
	found, err := user.LookupGroup(group)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(found.Gid)
}

func removeIfStale(path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	if conn, err := net.Dial("unix", path); err == nil {
		conn.Close()
	} else if errors.Is(err, unix.ECONNREFUSED) {
		os.Remove(path)
	}
}

// share works on a descriptor, since whoever owns the folder could put a link in the socket's place.
func share(path string, gid int) error {
	file, err := os.OpenFile(path, unix.O_PATH|unix.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Mode().Type() != fs.ModeSocket {
		return errors.Join(errors.New("something else took its place"), err)
	}
	opened := fmt.Sprint("/proc/self/fd/", file.Fd())
	if err := os.Chown(opened, -1, gid); err != nil {
		return err
	}
	return os.Chmod(opened, 0o660)
}
