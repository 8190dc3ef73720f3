package observing

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/observe/replay"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const dropsAndTrials = `
deny: [203.0.113.0/24]
rules:
  - {name: trial, ports: [6], mode: observe, action: drop}
  - {name: dns, ports: [53], limits: [{rate: 1/day}]}
`

// capturing is a capture that has said that it has begun.
type capturing struct {
	*lab.Cmd
	messages *bufio.Reader
}

func (s *scene) startCapture(flags string, out io.Writer) capturing {
	cmd := s.server.Xdplimit(s.t, strings.Fields("capture "+flags)...)
	cmd.Stdout = out
	stderr, err := cmd.StderrPipe()
	testbed.Check(s.t, err)
	testbed.Check(s.t, cmd.Start())
	messages := bufio.NewReader(stderr)
	first, _ := messages.ReadString('\n')
	expectWords(s.t, first, "Capturing")
	return capturing{cmd, messages}
}

func (c capturing) finish(t *testing.T) string {
	t.Helper()
	last, _ := io.ReadAll(c.messages)
	if err := c.Wait(); err != nil {
		t.Fatalf("%v: %s", err, last)
	}
	return string(last)
}

func TestTsharkAndReplayReadACapture(t *testing.T) {
	t.Parallel()
	s := newScene(t).attach(dropsAndTrials)
	file := s.path("dropped.pcapng")
	capture := s.startCapture("-c 3 --for 1m -w "+file, nil)
	large := s.udp("203.0.113.9", 9)
	large.Length = 1400
	s.send(s.udp("198.51.100.1", 9), 50)
	s.send(large, 1)
	s.send(s.udp("3fff::1", 6), 1)
	s.send(s.udp("198.51.100.2", 53), 9)
	expectWords(t, capture.finish(t), "Wrote 3 packets.")

	fields, err := exec.Command("tshark", "-nr", file, "-Tfields", "-e_ws.col.Source", "-eframe.len", "-eframe.cap_len", "-eframe.comment").Output()
	testbed.Check(t, err)
	if diff := cmp.Diff([]string{
		"198.51.100.2\t100\t100\tverdict=drop reason=source rule=dns weight=1",
		"203.0.113.9\t1400\t512\tverdict=drop reason=deny rule=- weight=1",
		"3fff::1\t100\t100\tverdict=observed reason=action rule=trial weight=1",
	}, slices.Sorted(strings.SplitSeq(strings.TrimSpace(string(fields)), "\n"))); diff != "" {
		t.Error(diff)
	}
	if info, _ := os.Stat(file); info.Mode().Perm() != 0o600 {
		t.Errorf("the file's mode is %v", info.Mode())
	}

	var report replay.Report
	s.server.JSON(t, &report, "replay", file, "--policy", s.path("policy.yaml"))
	if report.Capture.Packets != 3 || report.Dropped.Bytes != 1400 || report.Observed.Packets != 1 || time.Since(report.Capture.First).Abs() > 5*time.Minute {
		t.Errorf("replay found %+v", report)
	}
}

func TestACaptureTakesPassedPacketsOnRequest(t *testing.T) {
	t.Parallel()
	s := newScene(t).attach(dropsAndTrials)
	var passed, both bytes.Buffer
	captures := []capturing{s.startCapture("-w - --for 2s --passed", &passed), s.startCapture("-w - --for 2s --passed --dropped", &both)}
	s.client.StartFlood(t, lab.Flood{Packet: s.udp("203.0.113.9", 9), Rate: 50, For: time.Minute})
	s.client.StartFlood(t, lab.Flood{Packet: s.udp("198.51.100.1", 9), Rate: 50, For: time.Minute})
	for _, capture := range captures {
		capture.finish(t)
	}
	expectWords(t, passed.String(), "verdict=pass reason=within")
	expectWords(t, both.String(), "verdict=pass reason=within", "verdict=drop reason=deny")
	if strings.Contains(passed.String(), "verdict=drop") {
		t.Error("--passed took dropped packets")
	}
}

// The total is what holds on a host with many CPUs, and a keener watcher must not raise it.
func TestAWatcherGetsItsOwnRateWithTrueWeights(t *testing.T) {
	t.Parallel()
	const rate, packets = 500, 60_000
	s := newScene(t).attach(dropsAndTrials)
	var limiter *control.Limiter
	s.server.In(t, func() (err error) { limiter, err = control.Open(s.server.BPFFS); return err })
	defer limiter.Close()
	slow, err := limiter.Watch(control.Interest{Rate: rate, SkipPassed: true})
	testbed.Check(t, err)
	defer slow.Close()
	s.startCapture("-w - --for 1m --count 1M", io.Discard)

	start, sent := time.Now(), make(chan int)
	go func() {
		sent <- s.client.StartFlood(t, lab.Flood{Packet: s.udp("203.0.113.9", 9), Rate: 20_000, Count: packets}).Wait()
	}()
	samples, weight := 0, 0
	for total := 0; total == 0; {
		select {
		case total = <-sent:
		case <-time.After(100 * time.Millisecond):
		}
		testbed.Check(t, slow.Read(func(s control.Sample) { samples, weight = samples+1, weight+s.Weight }))
	}
	if most := 1000 + 3*rate*time.Since(start).Seconds(); float64(samples) > most || weight < packets*3/4 || weight > packets*5/4 {
		t.Errorf("%d samples, where %.0f would do, stand for %d of %d packets", samples, most, weight, packets)
	}
}

func TestTcpdumpShowsPacketsAsTheyComeUntilCtrlC(t *testing.T) {
	t.Parallel()
	s := newScene(t).attach(dropsAndTrials)
	tcpdump := s.client.Command("tcpdump", "-lnr", "-")
	in, err := tcpdump.StdinPipe()
	testbed.Check(t, err)
	out, err := tcpdump.StdoutPipe()
	testbed.Check(t, err)
	testbed.Check(t, tcpdump.Start())
	capture := s.startCapture("-w - --for 1m", in)
	s.send(s.udp("203.0.113.9", 9), 1)
	line, _ := bufio.NewReader(out).ReadString('\n')
	expectWords(t, line, "203.0.113.9.40000 > 192.0.2.1.9: UDP")

	testbed.Check(t, capture.Process.Signal(os.Interrupt))
	expectWords(t, capture.finish(t), "Wrote 1 packet.")
	in.Close()
	testbed.Check(t, tcpdump.Wait())
}

func TestACaptureEndsByItself(t *testing.T) {
	s := newScene(t).attach(dropsAndTrials)
	packetsIn := func(flags string) uint64 {
		var file bytes.Buffer
		s.startCapture(flags, &file).finish(t)
		report, err := replay.Run(t.Context(), &file, replay.Options{})
		testbed.Check(t, err)
		return report.Capture.Packets
	}
	if got := packetsIn("-w - --for 200ms"); got != 0 {
		t.Errorf("with no traffic it wrote %d packets", got)
	}
	s.client.StartFlood(t, lab.Flood{Packet: s.udp("203.0.113.9", 9), For: time.Minute})
	if got := packetsIn("-w -"); got != 1000 {
		t.Errorf("under a flood it wrote %d packets", got)
	}
}

func TestACaptureEndsWhenTheLimiterGoes(t *testing.T) {
	t.Parallel()
	s := newScene(t).attach(dropsAndTrials)
	capture := s.startCapture("-w - --for 1m", io.Discard)
	s.run("detach")
	if _ = capture.Wait(); capture.ProcessState.ExitCode() != 3 {
		t.Errorf("it ended with %v", capture.ProcessState)
	}
}

func TestACaptureIsPrivateWhateverWasInItsPlace(t *testing.T) {
	t.Parallel()
	s := newScene(t).attach(dropsAndTrials)
	for name, prepare := range map[string]func(file, path string) error{
		"open to all": os.Rename,
		"symlink":     os.Symlink,
		"hard link":   os.Link,
		"another's":   func(file, path string) error { return errors.Join(os.Chown(file, 65534, 65534), os.Rename(file, path)) },
		"dangling":    func(file, path string) error { return errors.Join(os.Remove(file), os.Symlink(file, path)) },
	} {
		file, path := s.save(name+".old", strings.Repeat("old", 1000)), s.path(name)
		testbed.Check(t, errors.Join(os.Chmod(file, 0o666), prepare(file, path)))
		s.server.Run(t, "capture", "--for", "10ms", "-w", path)
		info, err := os.Stat(path)
		testbed.Check(t, err)
		if owner := info.Sys().(*syscall.Stat_t).Uid; info.Mode() != 0o600 || owner != 0 || info.Size() == 0 || info.Size() >= 3000 {
			t.Errorf("%s: user %d has %d bytes of mode %s", name, owner, info.Size(), info.Mode())
		}
	}
	if piped := s.run("capture --for 10ms -w /dev/stdout"); !strings.Contains(piped, "xdplimit") {
		t.Errorf("a pipe got %q", piped)
	}
}
