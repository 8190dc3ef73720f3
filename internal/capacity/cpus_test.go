package capacity

import (
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/xdplimit/xdplimit/maps"
)

func TestAHostIsShortOfCPUOnlyIfPacketsOrProgramsSuffer(t *testing.T) {
	for name, c := range map[string]struct {
		packets, pauses uint64
		each            time.Duration
		times           procfs.CPUStat
		elsewhere       float64 // the idle time of another CPU
		short, starved  bool
	}{
		"a busy server":                  {packets: 200_000, times: procfs.CPUStat{SoftIRQ: 0.3}},
		"pauses that a ring outlasts":    {packets: 200_000, pauses: 500, each: time.Millisecond},
		"longer pauses":                  {packets: 200_000, pauses: 20, each: 4 * time.Millisecond, short: true},
		"bursts, with time to spare":     {packets: 200_000, pauses: 20, each: 40 * time.Millisecond, times: procfs.CPUStat{Idle: 0.7}},
		"few packets beside a busy job":  {packets: 500, pauses: 2, each: 450 * time.Millisecond},
		"softirqs with time to spare":    {packets: 900_000, times: procfs.CPUStat{SoftIRQ: 0.7, Idle: 0.2}},
		"softirqs that crowd a server":   {packets: 300_000, times: procfs.CPUStat{SoftIRQ: 0.7}, short: true},
		"softirqs that leave no time":    {packets: 300_000, times: procfs.CPUStat{SoftIRQ: 0.97}, short: true, starved: true},
		"the same beside an idle CPU":    {packets: 300_000, times: procfs.CPUStat{SoftIRQ: 0.97}, elsewhere: 1, short: true},
		"softirqs that are not our work": {packets: 100, times: procfs.CPUStat{SoftIRQ: 0.97}},
	} {
		before := &cpuCounts{at: time.Unix(1, 0), packets: make([]maps.Reception, 2)}
		after := &cpuCounts{
			at: time.Unix(2, 0), times: procfs.Stat{CPU: map[int64]procfs.CPUStat{1: c.times}, CPUTotal: procfs.CPUStat{Idle: c.times.Idle + c.elsewhere}},
			packets: []maps.Reception{{}, {Outcomes: maps.Outcomes{Admitted: c.packets}, Pauses: c.pauses, Paused: time.Duration(c.pauses) * c.each}},
		}
		if q := after.since(before); q.lost > 0 != c.short || q.starved != c.starved {
			t.Errorf("%s: %+v", name, q)
		}
	}
}
