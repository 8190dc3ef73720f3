package replay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/observe/traffic"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

func parsed(t *testing.T, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse([]byte(text), "policy.yaml", "")
	testbed.Check(t, err)
	return p
}

func limited(t *testing.T, limit string) Options {
	t.Helper()
	return Options{Policy: parsed(t, "rules: [{name: all, limits: [{"+limit+"}]}]")}
}

// replayed returns the report, and each packet's number and reason.
func replayed(t *testing.T, o Options, records ...record) (report *Report, verdicts []string) {
	t.Helper()
	o.Each = func(number uint64, v control.Verdict) error {
		verdicts = append(verdicts, fmt.Sprint(number, " ", v.Reason))
		return nil
	}
	report, err := Run(t.Context(), bytes.NewReader(pcap(t, records...)), o)
	testbed.Check(t, err)
	return report, verdicts
}

func expectEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func TestLimitsRunOnTheCapturesClockInAnyYear(t *testing.T) {
	for _, start := range []time.Time{time.Unix(0, 0), noon, latestTime.Add(-time.Hour)} {
		var records []record
		for _, after := range []time.Duration{0, 1, time.Second - 1, time.Second, time.Hour} {
			records = append(records, udp(client4, start.Sub(noon)+after))
		}
		_, got := replayed(t, limited(t, "rate: 2/s, algorithm: fixed-window"), records...)
		expectEqual(t, start.String(), got, []string{"1 within", "2 within", "3 source", "4 within", "5 within"})
	}
}

func TestTimeThatStepsBackGivesNoSecondAllowance(t *testing.T) {
	report, got := replayed(t, limited(t, "rate: 1/s, algorithm: fixed-window"),
		udp(client4, time.Hour), udp(client4, 0), udp(client4, time.Hour), udp(client4, time.Hour+time.Second))
	expectEqual(t, "verdicts", got, []string{"1 within", "2 source", "3 source", "4 within"})
	expectEqual(t, "capture", report.Capture, Capture{
		Packets: 4, First: noon.Add(time.Hour), Last: noon.Add(time.Hour + time.Second), OutOfOrder: 1, StepBack: time.Hour,
	})
}

func TestTruncationMakesNothingMalformed(t *testing.T) {
	options, chain := frame.TCP(client4, server4, 443, frame.SYN), frame.UDP(client6, server6, 53)
	options.Options, options.VLANs, options.Length = make([]byte, 40), []uint16{5}, 9000
	chain.Extensions = []uint8{frame.HopByHop, frame.DestinationOptions, frame.Routing, frame.Authentication}
	chain.Fragment, chain.Length = frame.Fragment{ID: 1, More: true}, 1500
	var records []record
	var want control.Count
	for sourceEnd, packet := range map[int]frame.Packet{34: options, 38: chain} {
		for kept := sourceEnd; kept < 160; kept++ {
			records = append(records, whole(packet.Bytes(), 0).snapped(kept))
			want.Packets, want.Bytes = want.Packets+1, want.Bytes+uint64(packet.Length)
		}
	}
	report, _ := replayed(t, Options{}, records...)
	expectEqual(t, "reasons", report.Reasons, map[control.Reason]control.Count{"within": want})
	expectEqual(t, "sources", report.Rules[0].PerSource.Sources, 2)
}

func TestLostPortsAreCounted(t *testing.T) {
	o := Options{Policy: parsed(t, "rules: [{name: dns, ports: [53], action: drop}]")}
	report, got := replayed(t, o, udp(client4, 0).snapped(38), udp(client4, 0).snapped(34))
	expectEqual(t, "verdicts", got, []string{"1 action", "2 within"})
	expectEqual(t, "lost ports", report.Capture.LostPorts, 1)
	expectEqual(t, "unmatched", report.Unmatched.Sources, 1)
}

func TestABrokenPacketStaysMalformed(t *testing.T) {
	short := udp(client4, 0).snapped(60)
	short.Length = 60 // on the wire too, though its header says 100
	_, got := replayed(t, Options{}, short)
	expectEqual(t, "verdicts", got, []string{"1 malformed"})
}

func TestMergedPacketsCountWhole(t *testing.T) {
	const length = 300_000
	merged := func(r record, lengthField int) record {
		data := slices.Concat(r.data, make([]byte, length-len(r.data)))
		clear(data[lengthField:][:2])
		return whole(data, 0)
	}
	report, _ := replayed(t, Options{}, merged(udp(client4, 0), 16), merged(udp(client6, 0), 18))
	expectEqual(t, "reasons", report.Reasons, map[control.Reason]control.Count{"within": {Packets: 2, Bytes: 2 * length}})
}

func TestLocalPacketsAreLeftOutAndKeepTheirNumbers(t *testing.T) {
	o := limited(t, "per: rule, rate: 2/min")
	o.Local = []netipx.IPRange{netipx.IPRangeFrom(server4, server4), netipx.IPRangeFrom(server6, server6)}
	report, got := replayed(t, o, udp(server4, 0), udp(client4, 0), udp(server6, 0), udp(client6, 0))
	expectEqual(t, "numbers", got[0][:1]+got[1][:1], "24")
	expectEqual(t, "first verdict", got[0], "2 within")
	expectEqual(t, "counts", []uint64{report.Capture.Packets, report.Capture.LeftOut}, []uint64{2, 2})
}

func TestALeakyBucketsDelaysAreReported(t *testing.T) {
	report, _ := replayed(t, limited(t, "rate: 100/s, algorithm: leaky-bucket, queue: 50"), slices.Repeat([]record{udp(client4, 0)}, 80)...)
	queued := report.Rules[0].Queued
	if report.Passed.Packets != 51 || queued.Packets != 50 {
		t.Fatalf("%d passed and %d waited, want 51 and 50", report.Passed.Packets, queued.Packets)
	}
	for got, want := range map[uint64]time.Duration{queued.Delay.Median: 250 * time.Millisecond, queued.Delay.Peak: 500 * time.Millisecond} {
		if (time.Duration(got) - want).Abs() > want/100 {
			t.Errorf("a delay is %v, want %v", time.Duration(got), want)
		}
	}
}

func TestRatesAreOfWhatWasOfferedWithOrWithoutALimit(t *testing.T) {
	records := slices.Concat(slices.Repeat([]record{udp(client4, 0)}, 30), slices.Repeat([]record{udp(client6, time.Minute)}, 3))
	want := &traffic.PerSource{
		Sources: 2, Packets: traffic.Spread{Median: 3, P99: 30, Peak: 30}, Bytes: traffic.Spread{Median: 300, P99: 3000, Peak: 3000},
		PeakSource: client4.String(), SourcesOneIn: 1, PacketsOneIn: 1,
	}
	for dropped, o := range map[uint64]Options{0: {}, 20: limited(t, "rate: 10/s")} {
		report, _ := replayed(t, o, records...)
		expectEqual(t, "rates", report.Rules[0].PerSource, want)
		passed, refused := make([]uint64, 61), make([]uint64, 61)
		passed[0], passed[60], refused[0] = 30-dropped, 3, dropped
		expectEqual(t, "timeline", report.Timeline, Timeline{time.Second, passed, refused, make([]uint64, 61)})
	}
}

func TestATimelineOfAnyLengthFitsAndLosesNothing(t *testing.T) {
	for length := time.Duration(1); length < 100*365*24*time.Hour/3; length *= 3 {
		line := newTimeline()
		line.add(0, false, false)
		line.add(length, true, false)
		line.finish()
		last := len(line.Passed) - 1
		if last >= maxSteps || last != int(length/line.Step) || line.Passed[0] != 1 || line.Dropped[last] != 1 {
			t.Errorf("%v gives %+v", length, line)
		}
	}
}

func TestInterruptingAStalledPipeReportsWhatCame(t *testing.T) {
	stalled, feed := io.Pipe()
	defer feed.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	each := func(uint64, control.Verdict) error { interrupt(); return nil }
	report, err := Run(ctx, io.MultiReader(bytes.NewReader(pcap(t, udp(client4, 0))), stalled), Options{Each: each})
	if !errors.Is(err, context.Canceled) || report.Passed.Packets != 1 {
		t.Errorf("got %+v and %v", report, err)
	}
}
