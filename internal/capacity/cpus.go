package capacity

import (
	"errors"
	"io/fs"
	"math"
	"time"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/maps"
)

const (
	// A CPU with less idle time than this has none to spare.
	leastIdle = 0.05
	// Packets wait behind programs well before that.
	leastIdleForRing = 0.15
	// With this much, it can take far more.
	ampleIdle = 0.35
	// A card's ring may hold no more packets than this, and most drivers count its losses nowhere.
	ringSize = 256
	// Below this many packets a second, a ring outlasts the few milliseconds for which a program gets the CPU.
	ringRate = 60_000
	// So much may be lost before a host counts as short of CPU.
	toleratedLoss = 0.01
	// Softirqs go ahead of programs. Past the first share of a CPU they crowd them out, and past the second they starve them.
	crowding, starving = 0.6, 0.85
	// A host that is short of CPU counts as losing this share of what passed.
	shortfall = 0.5
)

// cpus reads the host's own queue: the packets that wait for a CPU.
type cpus struct {
	limiter *control.Limiter
	last    *cpuCounts
}

// cpuCounts are the kernel's counters at one moment.
type cpuCounts struct {
	at           time.Time
	times        procfs.Stat
	packets      []maps.Reception // by CPU
	missed       map[int]uint64   // by interface
	backlogDrops uint32
}

func (c *cpus) read(devices []int) (queue, error) {
	counts, last := &cpuCounts{missed: missedPackets(devices)}, c.last
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return queue{}, err
	}
	backlogs, errBacklogs := proc.NetSoftnetStat()
	if errors.Is(errBacklogs, fs.ErrNotExist) { // as in a container
		errBacklogs = nil
	}
	for _, backlog := range backlogs {
		counts.backlogDrops += backlog.Dropped
	}
	var errTimes error
	counts.times, errTimes = proc.Stat()
	counts.packets, err = c.limiter.Plumbing().Receptions()
	counts.at = time.Now() // a starved agent may have waited long since it meant to read
	if err := errors.Join(errBacklogs, errTimes, err); err != nil {
		return queue{}, err
	}
	if c.last = counts; last == nil {
		last = counts
	}
	return counts.since(last), nil
}

func missedPackets(devices []int) map[int]uint64 {
	missed := map[int]uint64{}
	for _, index := range devices {
		if link, err := netlink.LinkByIndex(index); err == nil && link.Attrs().Statistics != nil { // it may have gone
			// Drivers differ in which of these a full ring counts under.
			s := link.Attrs().Statistics
			missed[index] = max(s.RxMissedErrors, s.RxFifoErrors, s.RxOverErrors)
		}
	}
	return missed
}

func (c *cpuCounts) since(last *cpuCounts) queue {
	var passed, lost float64
	sign, starved, roomy, seconds := "", false, true, c.at.Sub(last.at).Seconds()
	for cpu, counts := range c.packets {
		before, times, timesBefore := last.packets[cpu], c.times.CPU[int64(cpu)], last.times.CPU[int64(cpu)]
		admitted := float64(counts.Admitted - before.Admitted)
		passed += admitted
		rate, inSoftirqs := (admitted+float64(counts.Refused-before.Refused))/seconds, (times.SoftIRQ-timesBefore.SoftIRQ)/seconds
		spare := (idle(times) - idle(timesBefore)) / seconds
		roomy = roomy && (rate < leastForHost || spare > ampleIdle)
		switch {
		case rate >= leastForHost && spare < leastIdle && inSoftirqs > crowding:
			sign, starved = "receiving packets took most of a CPU that had no time to spare", starved || inSoftirqs > starving
		case rate >= ringRate && spare < leastIdleForRing && overflowing(counts, before, rate) > toleratedLoss*seconds:
			sign = "packets waited too long for a busy CPU"
		}
	}
	for index, missed := range c.missed {
		if before, known := last.missed[index]; known && missed > before {
			lost += float64(missed - before)
		}
	}
	if lost > toleratedLoss*passed {
		sign = "the network card missed packets"
	}
	if drops := int32(c.backlogDrops - last.backlogDrops); float64(drops) > toleratedLoss*passed { // it goes back when a CPU goes offline
		sign = "the CPUs' backlogs overflowed"
	}
	q := hostQueue(passed, sign != "")
	q.sign, q.roomy = sign, roomy && sign == ""
	q.starved = starved && idle(c.times.CPUTotal)-idle(last.times.CPUTotal) < ampleIdle*seconds
	return q
}

// overflowing returns for how many seconds a CPU's ring was full, if packets came evenly at the rate.
// A CPU that is merely busy takes its packets between other work, and loses none.
func overflowing(now, before maps.Reception, rate float64) float64 {
	return (now.Paused - before.Paused).Seconds() - float64(now.Pauses-before.Pauses)*ringSize/rate
}

// hostQueue never fills, but loses packets while the host is short of CPU.
func hostQueue(passed float64, short bool) queue {
	if short {
		return queue{size: math.Inf(1), lost: shortfall * passed}
	}
	return queue{size: math.Inf(1)}
}

// idle includes the time of programs that have agreed to go last.
func idle(t procfs.CPUStat) float64 { return t.Idle + t.Iowait + t.Nice }
