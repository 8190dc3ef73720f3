package agent

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/control"
)

// fileVersion tells one content of a file from another. It is that of the file that the path leads
// to now, so it follows a rename and a ConfigMap's swap of symbolic links. A missing file has the zero value.
type fileVersion struct {
	device, inode uint64
	size          int64
	changed       unix.Timespec
}

func versionOf(path string) fileVersion {
	var info unix.Stat_t
	_ = unix.Stat(path, &info)
	return fileVersion{info.Dev, info.Ino, info.Size, info.Ctim}
}

// watch remembers the policy file at the last look, and when it was last read.
type watch struct{ seen, read fileVersion }

// watchFile applies a changed policy file once it has been still for a period, and so is not half written.
// A change that awaits confirmation is waited out.
func (a *agent) watchFile(ctx context.Context, status *control.Status) {
	if !a.Watch {
		return
	}
	before := a.watch.seen
	a.watch.seen = versionOf(a.PolicyFile)
	if a.watch.seen != before || a.watch.seen == a.watch.read || !status.ConfirmBy.IsZero() {
		return
	}
	if err := a.refollowFile(ctx, status, ifChanged); !errors.Is(err, control.ErrPending) {
		a.watch.read = before
	}
}
