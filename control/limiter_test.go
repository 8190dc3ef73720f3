package control_test

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

func attach(t *testing.T, host *testbed.Host, text string) (l *control.Limiter) {
	t.Helper()
	host.In(t, func() (err error) {
		l, _, err = control.Attach(host.BPFFS, control.Attachment{Interfaces: []string{"eth0"}, Edit: control.Replace(testbed.Policy(t, text))})
		return err
	})
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func TestLimiterFromAttachToDetach(t *testing.T) {
	server, client := testbed.Pair(t)
	sink := server.Listen(t, 9000)
	l := attach(t, server, "rules: [{name: default, limits: [{rate: 10/day}]}]")
	packet := client.UDP(server.Host, 9000)
	send := func(count int) int {
		frames := make([][]byte, count)
		for i := range frames {
			frames[i] = packet.Bytes()
		}
		testbed.Check(t, client.Send(frames...))
		return sink.Take().Total()
	}
	explain := func(want control.Reason) {
		t.Helper()
		v, err := l.Explain(packet.Bytes())
		if err != nil || v.Reason != want {
			t.Fatalf("explained %+v, %v; want %s", v, err, want)
		}
	}

	explain(maps.Within)
	if got := send(30); got != 10 {
		t.Fatalf("%d of 30 arrived, want 10", got)
	}
	explain(maps.Source)

	server.In(t, func() error {
		_, err := l.Apply(testbed.Policy(t, "rules: [{name: default, limits: [{rate: 15/day}]}]"), control.Options{})
		return err
	})
	if got := send(30); got != 5 {
		t.Fatalf("%d arrived after the burst went from 10 to 15, want 5", got)
	}

	source := []netip.Prefix{netip.PrefixFrom(packet.Source, 32)}
	server.In(t, func() error { return l.Ban(source, time.Hour, control.Options{}) })
	explain(maps.Banned)
	server.In(t, func() error {
		_, err := l.LiftBans(source, "")
		return err
	})
	explain(maps.Source)

	server.In(t, func() error {
		status, err := l.Status()
		if err == nil && (status.Dropped.Packets != 45 || status.Interfaces[0].XDP != "native") {
			t.Errorf("status is %+v, want 45 dropped in native mode", status)
		}
		return err
	})
	server.In(t, func() error {
		_, err := control.Detach(server.BPFFS, nil)
		return err
	})
	if got := send(30); got != 30 {
		t.Fatalf("%d of 30 arrived after detaching", got)
	}
	if err := server.Do(func() error { _, err := control.Open(server.BPFFS); return err }); !errors.Is(err, control.ErrNotAttached) {
		t.Fatalf("opening after detaching gives %v", err)
	}
}

func TestWatcherSeesEveryPacketOfLightTraffic(t *testing.T) {
	server, client := testbed.Pair(t)
	l := attach(t, server, "deny: [198.51.100.0/24]\ncapacity: [{rate: 1k/s}]\nrules: [{name: game, ports: [9000], action: drop}]")
	w, err := l.Watch(control.Interest{SkipPassed: true})
	testbed.Check(t, err)
	defer w.Close()
	time.Sleep(50 * time.Millisecond) // sampling starts at the next jiffy

	frame := client.UDP(server.Host, 9000).Bytes()
	testbed.Check(t, client.Send(frame, client.UDP(server.Host, 9001).Bytes(), frame))
	var samples []control.Sample
	testbed.Eventually(t, "two samples", func() bool {
		testbed.Check(t, w.Read(func(s control.Sample) { samples = append(samples, s) }))
		return len(samples) >= 2
	})
	for _, s := range samples {
		if s.Rule != "game" || s.Reason != maps.Action || s.Weight != 1 || string(s.Frame) != string(frame) {
			t.Errorf("sample is %+v", s)
		}
	}
}

func TestStateOfADeletedNamespaceIsSweptByTheNextAttach(t *testing.T) {
	bpffs := testbed.BPFFS(t)
	folders := func() int {
		entries, err := os.ReadDir(filepath.Join(bpffs, "xdplimit"))
		testbed.Check(t, err)
		return len(entries)
	}
	start := func(t *testing.T) *testbed.Host {
		host, _ := testbed.Pair(t)
		host.BPFFS = bpffs
		attach(t, host, "mode: observe")
		return host
	}
	// Namespaces that are made first cannot be given the deleted one's inode.
	last, _ := testbed.Pair(t)
	last.BPFFS = bpffs
	start(t)
	waiting := start(t)
	testbed.Check(t, waiting.Command("sleep", "60").Start())
	waiting.Exec(t, "ip link delete eth0")
	t.Run("deleted", func(t *testing.T) { start(t) })

	testbed.Eventually(t, "only the deleted namespace's folder to go", func() bool {
		attach(t, last, "mode: observe")
		last.In(t, func() error {
			_, err := control.Detach(bpffs, nil)
			return err
		})
		return folders() == 2
	})
}
