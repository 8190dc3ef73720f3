package e2e_test

import (
	"encoding/binary"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// killAfter runs a command line and kills it once it has made so many changes
// to the kernel's state. It returns false if the command ended first.
func (r *rig) killAfter(changes int, line string) (killed bool) {
	r.t.Helper()
	cmd := exec.Command(testbed.Binary(r.t), strings.Fields(line)...)
	cmd.Dir, cmd.Env = r.dir, r.server.Environ()
	cmd.SysProcAttr = &syscall.SysProcAttr{Ptrace: true, Setpgid: true}
	// In keeps to one thread, as a tracer must.
	r.server.In(r.t, func() error {
		if err := cmd.Start(); err != nil {
			return err
		}
		defer func() { _ = cmd.Process.Release() }()
		t := tracer{pid: cmd.Process.Pid, left: changes, changing: map[int]bool{}}
		status, err := t.follow()
		if killed = status.Signaled(); err == nil && !killed && status.ExitStatus() != 0 {
			return fmt.Errorf("%s: exit status %d", line, status.ExitStatus())
		}
		return err
	})
	return killed
}

// tracer follows every thread of a process through its system calls.
type tracer struct {
	pid      int
	left     int          // changes until the kill
	changing map[int]bool // the threads that are in a call that changes state
}

const syscallStop = unix.SIGTRAP | 0x80

func (t *tracer) follow() (status unix.WaitStatus, err error) {
	for first := true; ; {
		thread, err := unix.Wait4(-t.pid, &status, unix.WALL, nil)
		switch {
		case err == unix.EINTR:
			continue
		case err != nil || thread == t.pid && !status.Stopped():
			return status, err
		case !status.Stopped():
			continue
		case first:
			first = false
			if err := unix.PtraceSetOptions(t.pid, unix.PTRACE_O_TRACESYSGOOD|unix.PTRACE_O_TRACECLONE|unix.PTRACE_O_EXITKILL); err != nil {
				return status, err
			}
		}
		signal := status.StopSignal()
		if signal == syscallStop && t.madeChange(thread) {
			if t.left--; t.left == 0 {
				_ = unix.Kill(t.pid, unix.SIGKILL)
			}
		}
		if signal == syscallStop || signal == unix.SIGTRAP || signal == unix.SIGSTOP {
			signal = 0 // the tracer's own doing
		}
		_ = unix.PtraceSyscall(thread, int(signal)) // fails for a thread that has died
	}
}

// syscallInfo is struct ptrace_syscall_info.
type syscallInfo struct {
	op        uint8
	_         [23]byte
	value     int64 // the call's number on entry, and its result on exit
	arguments [6]uint64
}

// madeChange reports whether a thread is returning from a change that succeeded.
func (t *tracer) madeChange(thread int) bool {
	var info syscallInfo
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(thread), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	if errno == 0 && info.op == unix.PTRACE_SYSCALL_INFO_ENTRY {
		t.changing[thread] = changesState(thread, &info)
		return false
	}
	return errno == 0 && t.changing[thread] && info.value >= 0
}

func changesState(thread int, call *syscallInfo) bool {
	switch call.value {
	case unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2, unix.SYS_UNLINKAT, unix.SYS_MKDIRAT, unix.SYS_LINKAT:
		return true
	case unix.SYS_BPF:
		return slices.Contains([]uint64{
			unix.BPF_MAP_UPDATE_ELEM, unix.BPF_MAP_DELETE_ELEM, unix.BPF_MAP_UPDATE_BATCH, unix.BPF_MAP_DELETE_BATCH,
			unix.BPF_OBJ_PIN, unix.BPF_LINK_CREATE, unix.BPF_LINK_UPDATE, unix.BPF_LINK_DETACH,
		}, call.arguments[0])
	case unix.SYS_SENDTO: // routing messages come in fours: new, delete, get and set
		var header [8]byte
		_, err := unix.PtracePeekData(thread, uintptr(call.arguments[1]), header[:])
		kind := binary.NativeEndian.Uint16(header[4:])
		return err == nil && kind >= unix.RTM_NEWLINK && kind <= unix.RTM_GETTFILTER && kind%4 != unix.RTM_GETLINK%4
	}
	return false
}
