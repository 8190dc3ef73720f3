package probe

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// descriptor matches a path into a file system that a process holds open. It needs no mount to last.
var descriptor = regexp.MustCompile(`^/proc/\d+/fd/\d+(/|$)`)

// BPFFS checks that state pinned in dir will outlive this process. A bpffs
// dies with the last mount namespace that holds it, and the limiter would then
// detach without a word.
//
// A dir that the user named (explicit) must be on a bpffs that another process
// holds too. The default must be one that pid 1 holds; if there is none and
// this is pid 1's mount namespace, it is mounted, or with mount unset merely
// found mountable.
func BPFFS(dir string, explicit, mount bool) error {
	device, err := bpffsDevice(dir)
	if _, missing := os.Stat(dir); explicit && errors.Is(missing, fs.ErrNotExist) {
		device, err = bpffsDevice(filepath.Dir(filepath.Clean(dir))) // attach will make it
	}
	switch {
	case err != nil:
		return err
	case explicit && device == "":
		return &Fault{
			dir + " is not on a BPF file system",
			Run("mkdir -p %[1]s && mount -t bpf bpf %[1]s", Word(dir)) + ", or give --bpffs another folder",
		}
	case explicit && !descriptor.MatchString(dir) && !heldByAnother(device):
		return wouldVanish(dir)
	case explicit:
		return nil
	case device == "":
		return mountDefault(dir, mount)
	}
	// Where /proc hides pid 1, a bpffs that someone else mounted is taken on trust.
	if mounts, err := procfs.GetProcMounts(1); err == nil && !holds(mounts, device) {
		return wouldVanish(dir)
	}
	return nil
}

func wouldVanish(dir string) error {
	return &Fault{
		"state pinned in " + dir + " would vanish with this mount namespace, and the limiter with it",
		`name a lasting BPF file system with --bpffs, or use "nsenter --net=/run/netns/NAME" in place of "ip netns exec NAME"`,
	}
}

// bpffsDevice returns the device number of the bpffs that dir is on, as
// mountinfo writes it, or "" if it is on none.
func bpffsDevice(dir string) (string, error) {
	var system unix.Statfs_t
	var file unix.Stat_t
	err := unix.Statfs(dir, &system)
	if err == nil {
		err = unix.Stat(dir, &file)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", nil
	case err != nil:
		return "", fmt.Errorf("%s: %w", dir, err)
	case system.Type != unix.BPF_FS_MAGIC:
		return "", nil
	}
	return fmt.Sprintf("%d:%d", unix.Major(file.Dev), unix.Minor(file.Dev)), nil
}

func mountDefault(dir string, mount bool) error {
	if !sharesMountsWithInit() {
		return wouldVanish(dir)
	}
	if !mount {
		return nil
	}
	// Two first commands at once must not stack two mounts, of which one would hide the other's pins.
	parent, err := os.Open(filepath.Dir(dir))
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := unix.Flock(int(parent.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", parent.Name(), err)
	}
	if device, err := bpffsDevice(dir); err != nil || device != "" {
		return err
	}
	if err := unix.Mount("bpf", dir, "bpf", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=0700"); err != nil {
		return &Fault{
			fmt.Sprintf("no BPF file system is on %s, and mounting one failed (%v)", dir, err),
			Run("mount -t bpf bpf %s", Word(dir)) + " as root",
		}
	}
	return nil
}

// sharesMountsWithInit compares mount IDs, which no two namespaces share.
// Reading /proc/1/ns/mnt instead would take CAP_SYS_PTRACE.
func sharesMountsWithInit() bool {
	own, _ := procfs.GetProcMounts(unix.Gettid())
	inits, _ := procfs.GetProcMounts(1)
	return len(own) > 0 && len(inits) > 0 && own[0].MountID == inits[0].MountID
}

// heldByAnother reports whether pid 1 or any process but this one has the
// device mounted. It asks the likeliest first.
func heldByAnother(device string) bool {
	holder := func(process procfs.Proc) bool {
		mounts, _ := procfs.GetProcMounts(process.PID)
		return process.PID != os.Getpid() && holds(mounts, device)
	}
	parents, _ := procfs.AllThreads(os.Getppid())
	if holder(procfs.Proc{PID: 1}) || slices.ContainsFunc(parents, holder) {
		return true
	}
	all, _ := procfs.AllProcs()
	return slices.ContainsFunc(all, holder)
}

func holds(mounts []*procfs.MountInfo, device string) bool {
	return slices.ContainsFunc(mounts, func(mount *procfs.MountInfo) bool { return mount.MajorMinorVer == device })
}
