package wire_test

import (
	"testing"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// icmp is a message from the peer, of the first type in IPv4 and of the second in IPv6.
func (r route) icmp(type4, type6 uint8) frame.Packet {
	if r.peer.Is6() {
		return frame.ICMP(r.peer, r.inner, type6, 0)
	}
	return frame.ICMP(r.peer, r.inner, type4, 0)
}

func (r route) ping() frame.Packet { return route{r.peer, r.inner}.icmp(8, 128) }

// timeExceeded comes from a router on the way, and quotes as little of a packet as it may.
func (r route) timeExceeded(sent frame.Packet) frame.Packet {
	const ethernet = 14
	p, header := r.icmp(11, 3), 20
	if r.peer.Is6() {
		header = 40
	}
	p.Source, p.Payload = r.peer.Next().Next(), sent.Bytes()[ethernet:ethernet+header+8]
	return p
}

func (s *site) sendOut(p frame.Packet) {
	s.t.Helper()
	testbed.Check(s.t, s.inner.Send(s.inner.Address(s.peer.Host, p).Bytes()))
}

// wantReplies sends a packet 100 times, and wants from least to most of those to pass.
func (s *site) wantReplies(what string, p frame.Packet, least, most int) {
	s.t.Helper()
	const packets = 100
	before := s.status()
	s.blast(p, packets)
	after := s.status()
	replies := after.replies() - before.replies()
	if replies < least || replies > most || after.Dropped.Packets-before.Dropped.Packets < packets-replies {
		s.t.Errorf("%s from %s: %d passed as replies, want %d to %d and the rest dropped", what, p.Source, replies, least, most)
	}
}

func TestEachPingGetsItsReply(t *testing.T) {
	const pings = 200
	eachSite(t, []place{onHost, bridged}, func(t *testing.T, s *site) {
		s.attachPolicy(closed)
		for i, r := range s.routes() {
			s.wantReplies("echo replies before any request", r.icmp(0, 129), 0, 0)
			newTap(t, s.inner).send(t, s.inner.Address(s.peer.Host, r.ping()).Bytes(), pings)
			testbed.Eventually(t, "every reply", func() bool { return s.status().replies() == (i+1)*pings })
			s.wantReplies("more echo replies than requests", r.icmp(0, 129), 0, 0)
			s.wantReplies("echo requests", r.icmp(8, 128), 0, 0)
		}
	})
}

func TestErrorsPassOnlyAboutWhatTheHostSent(t *testing.T) {
	t.Parallel()
	s := newSite(t, bridged)
	nft(t, s.peer, "table inet deaf { chain in { type filter hook input priority 0; drop; }; }")
	s.attachPolicy(closed)
	for _, r := range s.routes() {
		for name, sent := range map[string]frame.Packet{
			"a ping": r.ping(), "a datagram": frame.UDP(r.inner, r.peer, 33434), "a SYN": frame.TCP(r.inner, r.peer, 443, frame.SYN),
		} {
			s.wantReplies("errors about "+name+" that was not sent", r.timeExceeded(sent), 0, 0)
			s.sendOut(sent)
			misdirected := r.timeExceeded(sent)
			misdirected.Destination = r.inner.Next()
			s.wantReplies("errors to another host about "+name, misdirected, 0, 0)
			s.wantReplies("errors about "+name, r.timeExceeded(sent), 1, 64)
		}
		answer := frame.TCP(r.inner, r.peer, 2000, frame.SYN|frame.ACK)
		s.sendOut(answer)
		s.wantReplies("errors about a connection that the peer began", r.timeExceeded(answer), 0, 0)
	}
}
