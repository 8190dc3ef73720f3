package loader

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/loader/probe"
)

const (
	lockRetry    = 5 * time.Millisecond
	lockPatience = time.Second // between looks at who holds it
)

// parent holds the folders of all namespaces. It is never removed, so it can carry the lock.
func (f Folder) parent() string { return filepath.Dir(string(f.Pins)) }

// Lock waits until no other command is changing a limiter, and tells waiting,
// which may be nil, if that takes long. It gives up if the holder is stopped,
// as by Ctrl-Z. The lock ends with the process.
func (f Folder) Lock(waiting func(holder string)) (unlock func(), err error) {
	if err := os.Mkdir(f.parent(), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, f.explain(err)
	}
	if err := probe.Owner(f.parent()); err != nil {
		return nil, err
	}
	dir, err := os.Open(f.parent())
	if err != nil {
		return nil, err
	}
	if err := flock(dir, waiting); err != nil {
		return nil, errors.Join(err, dir.Close())
	}
	return func() { _ = dir.Close() }, nil
}

func flock(dir *os.File, waiting func(holder string)) error {
	for look := time.Now().Add(lockPatience); ; time.Sleep(lockRetry) {
		if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			return os.NewSyscallError("flock", err)
		}
		if time.Now().Before(look) {
			continue
		}
		look = time.Now().Add(lockPatience)
		holder, name := holderOf(dir), "another process"
		if holder.PID != 0 {
			name = fmt.Sprintf("process %d (%s)", holder.PID, holder.Comm)
		}
		if holder.State == "T" {
			return &probe.Fault{
				Problem: name + " holds the limiter's lock, and is stopped",
				Remedy:  probe.Run("kill -CONT %d", holder.PID) + `, or end it; "xdplimit detach --force" works without the lock`,
			}
		}
		if waiting != nil {
			waiting(name)
			waiting = nil
		}
	}
}

// holderOf returns nothing if the holder cannot be seen, as from a container.
// procfs has no reader of /proc/locks.
func holderOf(dir *os.File) (holder procfs.ProcStat) {
	var file unix.Stat_t
	locks, err := os.ReadFile("/proc/locks")
	if err != nil || unix.Fstat(int(dir.Fd()), &file) != nil {
		return holder
	}
	want := fmt.Sprintf("%02x:%02x:%d", unix.Major(file.Dev), unix.Minor(file.Dev), file.Ino)
	for line := range strings.Lines(string(locks)) {
		var number, pid int
		var access, locked string
		if _, err := fmt.Sscanf(line, "%d: FLOCK ADVISORY %s %d %s", &number, &access, &pid, &locked); err != nil || locked != want {
			continue
		}
		if process, err := procfs.NewProc(pid); err == nil {
			holder, _ = process.Stat()
		}
	}
	return holder
}
