// Package control attaches the limiter, changes its policy, bans sources and reads its counters.
//
// [Attach] starts the limiter and [Open] finds a running one. Both return a [Limiter]. It filters
// with no process running, until [Detach]. Policies come from package [policy].
//
// Every function acts on the calling thread's network namespace, and an empty bpffs means /sys/fs/bpf.
package control

import (
	"errors"
	"io/fs"

	"github.com/xdplimit/xdplimit/control/history"
	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// ErrNotAttached means that this network namespace has no limiter.
var ErrNotAttached = loader.ErrNotAttached

// ErrOtherVersion means that Attach or Upgrade must come first.
var ErrOtherVersion = loader.ErrOtherVersion

// Limiter is a handle on the running limiter. Closing it changes nothing for packets.
type Limiter struct {
	folder loader.Folder
	maps   *maps.Maps

	stateDir   string // overrides the limiter's own
	via        string // the history's name for what uses this handle
	unrecorded error
	gathered   *[]history.Record // see GatherVouches
}

// Open returns the running limiter, or ErrNotAttached.
func Open(bpffs string) (*Limiter, error) {
	folder, err := loader.Locate(bpffs)
	if err != nil {
		return nil, err
	}
	m, err := folder.Open()
	if err != nil {
		return nil, explainDenial(err)
	}
	return &Limiter{folder: folder, maps: m}, nil
}

// explainDenial turns the kernel's bare refusal into the missing privilege.
func explainDenial(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		if missing := probe.Privileges(); missing != nil {
			return missing
		}
	}
	return err
}

// Close releases the handle.
func (l *Limiter) Close() (err error) {
	if l.gathered != nil {
		err = l.writeVouches(*l.gathered...)
	}
	return errors.Join(err, l.maps.Close())
}

// Detached reports that the limiter was detached since it was opened. Another
// may have taken its place.
func (l *Limiter) Detached() bool { return l.folder.Replaced(l.maps) }

// locked runs a change while no other command can.
func (l *Limiter) locked(run func() error) error {
	unlock, err := l.folder.Lock(nil)
	if err != nil {
		return explainDenial(err)
	}
	defer unlock()
	if l.Detached() {
		return ErrNotAttached
	}
	return explainDenial(run())
}

func (l *Limiter) live() (*maps.Live, error) {
	live, err := l.maps.Live()
	if err != nil {
		return nil, l.folder.Damaged(err)
	}
	return live, nil
}

// Policy returns the policy in force. It is the same pointer until that
// changes, and cheap until then; Clone it before an edit.
func (l *Limiter) Policy() (*policy.Policy, error) {
	live, err := l.live()
	if err != nil {
		return nil, err
	}
	return live.Policy, nil
}

// Reread runs a reader, and runs it again if a commit removed a list or table that it
// was using. That can happen because it holds no lock, and lists are fetched on demand.
func Reread[T any](l *Limiter, read func(*Limiter) (T, error)) (result T, err error) {
	const attempts = 10
	for range attempts {
		if result, err = read(l); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		if l.Detached() {
			return result, ErrNotAttached
		}
	}
	return result, err
}

// Memory returns about how many bytes of kernel memory a limiter with this
// policy takes, and refuses one too big for this host. It needs no privileges.
func Memory(p *policy.Policy) (uint64, error) { return maps.Memory(p) }
