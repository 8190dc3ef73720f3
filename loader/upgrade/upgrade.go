// Package upgrade brings the pinned state of another version of xdplimit up to
// this one's, while packets flow. Some program is on every link at every moment,
// and a process that is killed at any step leaves what the next Run can finish.
//
// State of layout 1 is rebuilt in a staging folder:
//
//  1. The staging folder gets the policy, the bans by hand, the programs, and
//     second names for the links. The old version can still use its own folder.
//  2. The two folders change places, in one step. From now on only Run and detach work.
//  3. Debts, known sources and rules' bans are copied, and the links get the new program.
//  4. What the old program counted and banned until then is added, and its folder goes.
package upgrade

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/loader"
	"github.com/xdplimit/xdplimit/loader/probe"
	"github.com/xdplimit/xdplimit/loader/queue"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// Options say what an upgrade cannot find out by itself.
type Options struct {
	Host  func(*policy.Policy) maps.Host // layout 1 has no record of it
	Force bool                           // go on even if replies cannot be recognised
}

// Run upgrades a folder for which Open gave loader.ErrOtherVersion. The caller holds the lock.
func Run(f loader.Folder, o Options) error {
	if has(f, layout1Pin) {
		if err := stage(f, o); err != nil {
			return errors.Join(err, f.Staging().Abandon())
		}
		if err := unix.Renameat2(unix.AT_FDCWD, string(f.Pins), unix.AT_FDCWD, string(f.Staging().Pins), unix.RENAME_EXCHANGE); err != nil {
			return errors.Join(fmt.Errorf("put the upgraded state in place: %w", err), f.Staging().Abandon())
		}
	}
	if err := f.Renew(); err != nil || !has(f, loader.UpgradingPin) {
		return err
	}
	return takeOver(f)
}

func has(f loader.Folder, pin string) bool {
	_, err := os.Stat(f.Path(pin))
	return err == nil
}

func stage(f loader.Folder, o Options) error {
	old, err := openLayout1(f.Pins)
	if err != nil {
		return f.Damaged(err)
	}
	staging := f.Staging()
	if err := staging.Abandon(); err != nil {
		return err
	}
	m, err := staging.Fill()
	if err != nil {
		return err
	}
	defer m.Close()
	if err := errors.Join(sharePins(f, staging), maps.PutJSON(staging.Pins, loader.UpgradingPin, true)); err != nil {
		return err
	}
	if err := old.importInto(m, o.Host); err != nil {
		return fmt.Errorf("take over the policy and the bans: %w", err)
	}
	if live, err := m.Live(); err != nil {
		return err
	} else if live.MayQueue() {
		if err := queue.Supported(); err != nil {
			return err
		}
	}
	return stagePrograms(staging, m, o.Force)
}

// sharePins gives second names to what both layouts keep alike.
func sharePins(from, to loader.Folder) error {
	names, err := from.Names("")
	for _, name := range names {
		alike := func(prefix string) bool { return strings.HasPrefix(name, prefix) }
		if err == nil && slices.ContainsFunc([]string{"link_", "interface_", "list_", "note_"}, alike) {
			err = os.Link(from.Path(name), to.Path(name))
		}
	}
	return err
}

func stagePrograms(staging loader.Folder, m *maps.Maps, force bool) error {
	programs, err := loader.Load(m)
	if err != nil {
		return probe.BlameKernel(err)
	}
	defer programs.Close()
	if _, err := staging.Adopt(m, programs); err != nil {
		return err
	}
	filtered, err := staging.Filtered()
	if err != nil {
		return err
	}
	if err := staging.WatchOutgoing(m, programs, filtered, true); err != nil && !force {
		return staging.RequireWatched(programs, filtered, err)
	}
	return nil
}

func takeOver(f loader.Folder) error {
	old, err := openLayout1(f.Staging().Pins)
	if err != nil {
		return f.Damaged(err)
	}
	m, err := maps.Open(f.Pins, maps.SystemClock{})
	if err != nil {
		return f.Damaged(err)
	}
	defer m.Close()
	if err := switchPrograms(f, m, old); err != nil {
		return err
	}
	if err := errors.Join(m.CarryCounts(old.readCounts), old.copyOffenders(m), f.Remove(loader.UpgradingPin)); err != nil {
		return err
	}
	return os.RemoveAll(string(old.pins))
}

func switchPrograms(f loader.Folder, m *maps.Maps, old *layout1) error {
	programs, err := f.Pinned()
	if err != nil {
		return err
	}
	defer programs.Close()
	live, errLive := m.Live()
	filtered, errFiltered := f.Filtered()
	if err := errors.Join(errLive, errFiltered); err != nil {
		return err
	}
	// The old filter knows only the old program's tickets, so the new one must follow the switch at once.
	if live.MayQueue() {
		if err := queue.Prepare(f.Pins); err != nil {
			return err
		}
	}
	// Once the new program has judged a packet, its own state is the fresher.
	if !anyLinkRunsOther(f, old.program()) {
		if err := old.copyState(m); err != nil {
			return fmt.Errorf("take over the buckets and the known sources: %w", err)
		}
	}
	if err := f.UpdateLinks(programs.XdplimitEntry); err != nil || !live.MayQueue() {
		return err
	}
	return queue.Install(f.Pins, programs.StampDeparture, filtered)
}

func anyLinkRunsOther(f loader.Folder, than ebpf.ProgramID) bool {
	return slices.ContainsFunc(f.LinkedPrograms(), func(id ebpf.ProgramID) bool { return id != than })
}
