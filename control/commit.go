package control

import (
	"fmt"

	"github.com/xdplimit/xdplimit/loader/queue"
	"github.com/xdplimit/xdplimit/maps"
)

// carryOut commits a change for the interfaces with these indexes. It fails
// only if the change is not in force: what goes wrong later is a warning.
func (l *Limiter) carryOut(c *change, indexes []int) error {
	queues := maps.Queues(c.after.Policy)
	switch {
	case c.DryRun && queues:
		return queue.Supported()
	case c.DryRun:
		return nil
	case queues: // it must be there before the first packet is sent to it
		if err := l.installQueue(indexes); err != nil {
			return err
		}
	}
	err := l.commit(c)
	c.warn("match the devices to it", l.matchDevices(indexes))
	return err
}

// recommit compiles anew a setting that has been in force, with no guard and no record. The caller holds the lock.
func (l *Limiter) recommit(live *maps.Live, s maps.Setting) error {
	indexes, err := l.indexes()
	if err != nil {
		return err
	}
	c := &change{live: live, after: s}
	if c.plan, err = l.maps.Plan(s); err != nil {
		return err
	}
	return l.carryOut(c, indexes)
}

func (l *Limiter) commit(c *change) error {
	if c.plan == nil {
		return nil
	}
	err := l.maps.Commit(c.plan, c.ConfirmWithin)
	if err != nil && l.hasCommitted(c) {
		c.warn("clean up after it", err)
		return nil
	}
	return err
}

func (l *Limiter) hasCommitted(c *change) bool {
	manifest, err := l.maps.Manifest()
	return err == nil && (c.live == nil || manifest.Serial != c.live.Manifest.Serial)
}

// warn notes a step that failed after the commit.
func (c *change) warn(step string, err error) {
	if err != nil {
		c.warnings = append(c.warnings, fmt.Errorf("the change is in force, but xdplimit could not %s: %w", step, err))
	}
}

// matchDevices makes the kernel's devices what the manifest needs. Whatever
// state a kill or a hand left them in, this one step mends it.
func (l *Limiter) matchDevices(indexes []int) error {
	live, err := l.live()
	switch {
	case err != nil:
		return err
	case live.MayQueue():
		return l.installQueue(indexes)
	}
	return queue.Remove(l.folder.Pins)
}

func (l *Limiter) installQueue(indexes []int) error {
	programs, err := l.folder.Pinned()
	if err != nil {
		return err
	}
	defer programs.Close()
	return queue.Install(l.folder.Pins, programs.StampDeparture, indexes)
}
