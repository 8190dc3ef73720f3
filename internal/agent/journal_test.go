package agent

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

// logOf looks at a limiter once a second, and returns the log without its times and levels.
func logOf(seconds int, step func(second int, status *control.Status)) []string {
	var log strings.Builder
	bare := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey || a.Key == slog.LevelKey {
			return slog.Attr{}
		}
		return a
	}
	j := journal{victim: "udp/53", log: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{ReplaceAttr: bare}))}
	var status control.Status
	for second := range seconds {
		status.Overloaded = nil
		step(second, &status)
		j.record(time.Unix(int64(second), 0), new(status), nil)
	}
	return strings.FieldsFunc(log.String(), func(r rune) bool { return r == '\n' })
}

func overload(status *control.Status, drops uint64) {
	status.Overloaded = []policy.LimitID{{Per: policy.PerHost}, {Rule: "dns", Per: policy.PerRule}}
	status.Dropped.Packets += drops
}

func TestAFloodIsOneEpisode(t *testing.T) {
	got := logOf(200, func(second int, status *control.Status) {
		if second >= 10 && second <= 100 && second%10 == 0 {
			overload(status, 5)
		}
	})
	want := []string{
		`msg="overload began" refused_packets=5 victim=udp/53 limits="capacity, rule dns"`,
		`msg="overload goes on" refused_packets=35 lasted=1m0s victim=udp/53 limits="capacity, rule dns"`,
		`msg="overload ended" refused_packets=50 lasted=1m31s`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("log (-want +got):\n%s", diff)
	}
}

func TestNoRhythmOfTrafficFloodsTheLog(t *testing.T) {
	const minutes, mostPerMinute = 10, 16
	for every := 1; every < 70; every++ {
		lines := logOf(minutes*60, func(second int, status *control.Status) {
			if second%every == 0 {
				overload(status, 1_000_000)
				status.SharedBuckets += 1_000_000
				status.AutomaticBans += 1000
			}
		})
		if len(lines) == 0 || len(lines) > minutes*mostPerMinute {
			t.Errorf("a pulse every %d s made %d lines in %d minutes", every, len(lines), minutes)
		}
	}
}

func TestOldCountsAreNoNews(t *testing.T) {
	got := logOf(10, func(second int, status *control.Status) {
		status.Dropped.Packets, status.AutomaticBans = 1_000_000, 50
		if second >= 5 { // another limiter has taken its place
			status.Dropped.Packets, status.AutomaticBans = 0, 0
		}
	})
	if len(got) > 0 {
		t.Errorf("logged %q", got)
	}
}
