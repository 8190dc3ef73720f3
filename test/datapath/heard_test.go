package datapath

import (
	"testing"

	"github.com/cilium/ebpf"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

// If an answer were taken for a question, the client's next packets would pass as replies.
func TestAnswerIsRecognizedAfterThousandsOfOtherFlows(t *testing.T) {
	c := newLive(t, limited("{rate: 1000/s}"))
	pinned, err := c.folder.Open()
	testbed.Check(t, err)
	defer pinned.Close()
	manifest, err := pinned.Manifest()
	testbed.Check(t, err)
	programs, err := c.folder.Pinned()
	testbed.Check(t, err)
	defer programs.Close()
	sendTo := func(query frame.Packet) {
		p := frame.UDP(query.Destination, query.Source, query.SourcePort)
		p.SourcePort = query.Port
		_, err := programs.NoteOutgoing.Run(&ebpf.RunOptions{Data: p.Bytes()})
		testbed.Check(t, err)
	}
	receive := func(p frame.Packet) maps.Verdict {
		data := p.Bytes()
		v, err := pinned.Try(c.program, manifest, maps.Trial{Frame: data, Length: len(data), At: maps.SystemClock{}.Now()})
		testbed.Check(t, err)
		return v
	}

	const count, queued = 5000, 4000
	query := func(n int) frame.Packet { return udp(nth(clients, n), 53) }
	for n := range count + queued {
		receive(query(n))
		receive(query(n))
		if n >= queued {
			sendTo(query(n - queued))
		}
	}
	var limited outcome
	for n := range count {
		limited.count(receive(query(n)).Reason != maps.Reply)
	}
	limited.expectKept(t, "of the answered clients, their limit")

	sendTo(udp(client4, 53))
	if v := receive(udp(client4, 53)); v.Reason != maps.Reply {
		t.Errorf("a peer that the host spoke to first got %+v", v)
	}
}
