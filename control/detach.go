package control

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/loader/queue"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// Detach takes the limiter off the named interfaces, or off all, and returns
// which those were. With the last it removes all state, however damaged.
func Detach(bpffs string, names []string) (detached []Interface, err error) {
	l := &Limiter{}
	if l.folder, err = loader.Locate(bpffs); err != nil {
		return nil, err
	}
	if exists, err := l.folder.Exists(); err != nil {
		return nil, explainDenial(err)
	} else if !exists {
		return nil, ErrNotAttached
	}
	unlock, err := l.folder.Lock()
	if err != nil {
		return nil, explainDenial(err)
	}
	defer unlock()

	all, err := l.folder.Interfaces()
	if err != nil {
		return nil, err
	}
	if exists, _ := l.folder.Exists(); !exists { // another detach held the lock first
		return nil, ErrNotAttached
	}
	if detached, err = pickInterfaces(all, names); err != nil {
		return nil, err
	}
	if len(detached) == len(all) {
		return detached, explainDenial(l.destroy())
	}
	return detached, explainDenial(l.release(detached))
}

func pickInterfaces(all []Interface, names []string) ([]Interface, error) {
	if len(names) == 0 || len(all) == 0 {
		return all, nil
	}
	var attached []string
	for _, i := range all {
		attached = append(attached, i.Name)
	}
	for _, name := range names {
		if !slices.Contains(attached, name) {
			return nil, fmt.Errorf("the limiter is not on %q, but on %s", name, strings.Join(attached, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(i Interface) bool { return !slices.Contains(names, i.Name) }), nil
}

// destroy empties the queue first, since in generic mode only the program can
// give waiting packets their addresses back.
func (l *Limiter) destroy() error {
	_ = l.stopQueueing() // damaged state must not stop a detach
	return errors.Join(queue.Remove(), l.folder.Destroy())
}

// stopQueueing keeps the program from giving out tickets while the queue
// drains, when no filter is left to take them.
func (l *Limiter) stopQueueing() error {
	m, err := l.folder.Open()
	if err != nil {
		return err
	}
	defer m.Close()
	if live, err := m.Live(); err != nil || !live.MayQueue() {
		return err
	}
	return commitSetting(m, maps.Setting{Policy: policy.New(), Draining: true}, 0)
}

func (l *Limiter) release(interfaces []Interface) (err error) {
	l.maps, _ = l.folder.Open() // nil if damaged, which must not stop a detach
	for _, i := range interfaces {
		err = errors.Join(err, l.folder.Release(l.maps, i.Index))
	}
	if l.maps == nil {
		return err
	}
	defer l.Close()
	live, liveErr := l.maps.Live()
	if liveErr != nil || !live.MayQueue() {
		return err
	}
	rest, restErr := l.indexes()
	return errors.Join(err, restErr, l.installQueue(rest))
}
