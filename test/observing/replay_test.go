package observing

import (
	"bytes"
	"os"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// smallCapture is an ARP frame, the server's own datagram, and four of a client at once.
func (s *scene) smallCapture() []byte {
	var file bytes.Buffer
	w := pcapgo.NewWriter(&file)
	testbed.Check(s.t, w.WriteFileHeader(65535, layers.LinkTypeEthernet))
	query := s.udp("198.51.100.7", 53).Bytes()
	for _, data := range [][]byte{frame.Raw(frame.EtherARP, make([]byte, 46)), s.udp("192.0.2.1", 9).Bytes(), query, query, query, query} {
		info := gopacket.CaptureInfo{Timestamp: time.Unix(1e9, 0), CaptureLength: len(data), Length: len(data)}
		testbed.Check(s.t, w.WritePacket(info, data))
	}
	return file.Bytes()
}

func TestReplayWritesAVerdictForEachPacketOfAPipe(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	cmd := s.server.Xdplimit(t, "replay", "-", "--local", "192.0.2.0/24", "--verdicts", s.path("verdicts"), "--rate", "1/s", "--algorithm", "leaky-bucket", "--queue", "2")
	cmd.Stdin = bytes.NewReader(s.smallCapture())
	expectWords(t, testbed.Finish(t, cmd).Stdout,
		"capture: 5 packets", "left out: 1 packet", "passed 4┤", "dropped 1┤", "rule: default passed: 3 packets, 300 B",
		"queued: 2 packets; median 1s, p99 2s, peak 2s", "packets per source: median 4/s, p99 4/s, peak 4/s")
	const want = "1\tpass\tnot-ip\t-\t0\n" +
		"3\tpass\twithin\tdefault\t0\n" +
		"4\tpass\twithin\tdefault\t1000000000\n" +
		"5\tpass\twithin\tdefault\t2000000000\n" +
		"6\tdrop\tsource\tdefault\t0\n"
	if got, _ := os.ReadFile(s.path("verdicts")); string(got) != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestReplayHasTheJSONOfStatusAndLeavesTheLimiterAlone(t *testing.T) {
	t.Parallel()
	s := newScene(t).attach("deny: [198.51.100.7]")
	var got control.Counters
	s.server.JSON(t, &got, "replay", s.save("small.pcap", string(s.smallCapture())), "--rate", "1/s", "--mode", "observe")
	three := control.Count{Packets: 3, Bytes: 300}
	if got.Mode != "observe" || got.Passed.Packets != 6 || got.Dropped.Packets != 0 || got.Observed != three || got.Reasons["source"] != three ||
		len(got.Rules) != 1 || got.Rules[0].Name != "default" || got.Rules[0].Passed.Packets != 5 {
		t.Errorf("got %+v", got)
	}
	if live := s.counters(); live.Dropped.Packets != 0 || live.Mode != "enforce" {
		t.Errorf("the running limiter has %+v", live)
	}
}
