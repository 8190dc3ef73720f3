// Package statedir is the only way into the state folder. People keep files of their
// own there, so each user of this package declares the names that are its own, and
// sees no others. Only regular files count, and no link below the state folder is followed.
package statedir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// Folder is one kind of file in the state folder. Only its owner can read what it writes.
type Folder struct {
	top, sub        string
	own, unfinished *regexp.Regexp
}

// New returns the files whose whole names match a regular expression, in a folder directly
// below the state folder, or with an empty sub in the state folder itself. Neither need exist.
func New(stateDir, sub, names string) Folder {
	return Folder{stateDir, sub, regexp.MustCompile(`^(?:` + names + `)$`), regexp.MustCompile(`^\.(?:` + names + `)\d+$`)}
}

// Path names a file for people, or with an empty name the folder.
func (f Folder) Path(name string) string { return filepath.Join(f.top, f.sub, name) }

var (
	errForeign = errors.New("it is not a regular file, so xdplimit did not make it: move it away")
	errLinked  = errors.New("it is a link or a file, where xdplimit needs a folder: move it away, or mount the other folder there")
)

// enter opens the folder. The state folder itself may be a link, since the user named it.
func (f Folder) enter(create bool) (*os.File, error) {
	if create {
		if err := os.MkdirAll(f.top, 0o700); err != nil {
			return nil, err
		}
	}
	if f.sub == "" {
		return os.OpenFile(f.top, unix.O_DIRECTORY, 0)
	}
	if create {
		if err := os.Mkdir(f.Path(""), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	dir, err := os.OpenFile(f.Path(""), unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if errors.Is(err, unix.ENOTDIR) {
		err = f.failure("open", "", errLinked)
	}
	return dir, err
}

func (f Folder) failure(action, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: action, Path: f.Path(name), Err: err}
}

// at runs use with the folder's descriptor, unless the name is taken by something foreign.
func (f Folder) at(name string, create bool, use func(dir int) error) error {
	if !f.own.MatchString(name) {
		return f.failure("open", name, fs.ErrInvalid)
	}
	dir, err := f.enter(create)
	if err != nil {
		return err
	}
	defer dir.Close()
	var info unix.Stat_t
	if unix.Fstatat(int(dir.Fd()), name, &info, unix.AT_SYMLINK_NOFOLLOW) == nil && info.Mode&unix.S_IFMT != unix.S_IFREG {
		return f.failure("open", name, errForeign)
	}
	return use(int(dir.Fd()))
}

func (f Folder) openAt(dir int, name string, flags int) (*os.File, error) {
	fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return nil, f.failure("open", name, err)
	}
	return os.NewFile(uintptr(fd), f.Path(name)), nil
}

// Open opens a file for reading.
func (f Folder) Open(name string) (file *os.File, err error) {
	err = f.at(name, false, func(dir int) error {
		file, err = f.openAt(dir, name, unix.O_RDONLY)
		return err
	})
	return file, err
}

// ReadFile returns all of a file.
func (f Folder) ReadFile(name string) ([]byte, error) {
	file, err := f.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(file)
}

// Time returns when a file was last written or touched, or zero if there is none.
func (f Folder) Time(name string) time.Time {
	if info, err := f.stat(name); err == nil {
		return time.Unix(info.Mtim.Unix())
	}
	return time.Time{}
}

// Size returns a file's length, or zero if there is none.
func (f Folder) Size(name string) int64 {
	info, _ := f.stat(name)
	return info.Size
}

func (f Folder) stat(name string) (info unix.Stat_t, err error) {
	err = f.at(name, false, func(dir int) error { return unix.Fstatat(dir, name, &info, unix.AT_SYMLINK_NOFOLLOW) })
	return info, err
}

// Touch sets a file's time.
func (f Folder) Touch(name string, now time.Time) error {
	at := unix.NsecToTimespec(now.UnixNano())
	return f.at(name, false, func(dir int) error {
		return f.failure("touch", name, unix.UtimesNanoAt(dir, name, []unix.Timespec{at, at}, unix.AT_SYMLINK_NOFOLLOW))
	})
}

// Write replaces a file with what fill writes: whole or, after any failure or crash, not at all.
func (f Folder) Write(name string, fill func(*os.File) error) error {
	return f.at(name, true, func(dir int) error {
		f.sweep(dir)
		temporary := fmt.Sprint(".", name, rand.Uint64())
		file, err := f.openAt(dir, temporary, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
		if err != nil {
			return err
		}
		if err = errors.Join(fill(file), file.Sync(), file.Close()); err == nil {
			err = f.failure("replace", name, unix.Renameat(dir, temporary, dir, name))
		}
		if err != nil {
			_ = unix.Unlinkat(dir, temporary, 0) // or a later sweep does
			return err
		}
		_ = unix.Fsync(dir) // some file systems cannot do this for a folder
		return nil
	})
}

// WriteFile is Write for bytes at hand.
func (f Folder) WriteFile(name string, data []byte) error {
	return f.Write(name, func(file *os.File) error {
		_, err := file.Write(data)
		return err
	})
}

// Append adds to the end of a file that exists, and returns once that is on the disk.
func (f Folder) Append(name string, data []byte) error {
	return f.at(name, false, func(dir int) error {
		file, err := f.openAt(dir, name, unix.O_WRONLY|unix.O_APPEND)
		if err != nil {
			return err
		}
		_, err = file.Write(data)
		return errors.Join(err, file.Sync(), file.Close())
	})
}

// sweep removes what a crash left half written. A recent file may be another process's work in progress.
func (f Folder) sweep(dir int) {
	const abandonedAfter = time.Hour
	names, _ := f.list(f.unfinished)
	for _, name := range names {
		var info unix.Stat_t
		if unix.Fstatat(dir, name, &info, unix.AT_SYMLINK_NOFOLLOW) == nil && time.Since(time.Unix(info.Ctim.Unix())) > abandonedAfter {
			_ = unix.Unlinkat(dir, name, 0) // the next write tries again
		}
	}
}

// Remove removes a file, if there is one.
func (f Folder) Remove(name string) error {
	err := f.at(name, false, func(dir int) error { return f.failure("remove", name, unix.Unlinkat(dir, name, 0)) })
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errForeign) {
		return nil
	}
	return err
}

// Names returns the names of the files, in order.
func (f Folder) Names() ([]string, error) { return f.list(f.own) }

func (f Folder) list(pattern *regexp.Regexp) (names []string, err error) {
	dir, err := f.enter(false)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(-1)
	for _, entry := range entries {
		if entry.Type().IsRegular() && pattern.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	slices.Sort(names)
	return names, err
}

// ErrLocked means that another holder has the lock.
var ErrLocked = errors.New("it is locked")

// Lock takes one of a file's numbered locks, without waiting, until the result is closed or the process ends.
func (f Folder) Lock(name string, number int64) (lock io.Closer, err error) {
	err = f.at(name, true, func(dir int) error {
		file, err := f.openAt(dir, name, unix.O_WRONLY|unix.O_CREAT)
		if err != nil {
			return err
		}
		if err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: number, Len: 1}); err == nil {
			lock = file
			return nil
		}
		if file.Close(); errors.Is(err, unix.EAGAIN) {
			err = ErrLocked
		}
		return f.failure("lock", name, err)
	})
	return lock, err
}
