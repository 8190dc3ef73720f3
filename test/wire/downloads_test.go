package wire_test

import (
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const (
	largeFile = 2 << 20
	// A download over UDP is so many rounds of a question and a window of datagrams.
	rounds, window, datagramSize = 10, 32, 1200
)

func fetchOverUDP(t *testing.T, conn net.Conn) {
	t.Helper()
	for range rounds {
		ask(t, conn, window)
		receiveDatagrams(t, conn, window, datagramSize)
	}
}

func (s *site) serveDownloads() {
	serve(listenTCP(s.t, s.peer, 443, nil), sendAsked)
	serveDatagrams(listenUDP(s.t, s.peer, 443), window, datagramSize)
}

// A download that loses nothing runs at full speed.
func TestDownloadsLoseNothing(t *testing.T) {
	eachSite(t, allPlaces, func(t *testing.T, s *site) {
		s.serveDownloads()
		var early []net.Conn
		for i, r := range s.routes() {
			early = append(early, s.dial("tcp", r.atPeer(443)))
			fetch(t, early[i], 1)
		}
		s.attach("--rate 100/s")

		for i, r := range s.routes() {
			fetch(t, early[i], largeFile)

			tcp, udp := s.dial("tcp", r.atPeer(443)), s.dial("udp", r.atPeer(443))
			fetch(t, tcp, largeFile)
			fetchOverUDP(t, udp)
			s.wantWhy(r.junkACK(443, portOf(tcp)), "pass reply")
			s.wantWhy(r.udp(443, portOf(udp)), "pass reply")

			ask(t, tcp, largeFile)
			testbed.Check(t, tcp.(*net.TCPConn).CloseWrite())
			receive(t, tcp, largeFile)
		}
		if st := s.status(); st.Dropped.Packets > 0 || st.replies() < 6*largeFile/1500 {
			t.Errorf("%d packets were dropped, and %d were replies", st.Dropped.Packets, st.replies())
		}
	})
}

// The guest here is only frames, so it acknowledges nothing, as one that is held up would not.
func TestHalfClosedDownloadNeedsNoPromptAcknowledgement(t *testing.T) {
	const segments, size = 200, 1000
	t.Parallel()
	s := newSite(t, bridged)
	s.attachPolicy(closed)
	r := route{netip.MustParseAddr("192.0.2.77"), netip.MustParseAddr("192.0.2.78")}
	for seq, flags := range []uint8{frame.SYN, frame.FIN | frame.ACK} {
		sent := frame.TCP(r.inner, r.peer, 443, flags)
		sent.Seq, sent.Ack = uint32(seq), 12345
		testbed.Check(t, s.inner.Send(s.inner.Address(s.peer.Host, sent).Bytes()))
	}
	data := s.peer.Address(s.inner.Host, r.junkACK(443, 40000))
	data.Ack, data.Payload = 2, make([]byte, size)
	var frames [][]byte
	for range segments {
		frames, data.Seq = append(frames, data.Bytes()), data.Seq+size
	}
	testbed.Check(t, s.peer.Send(frames...))
	testbed.Eventually(t, "all of it to pass", func() bool { return s.status().replies() == segments })
	s.wantNoFavour(data, "drop action")
}

func TestStreamsRunOnThroughAnAttach(t *testing.T) {
	eachSite(t, usualPlaces, func(t *testing.T, s *site) {
		serveDatagrams(listenUDP(t, s.peer, 443), window, datagramSize)
		conns := []net.Conn{s.dial("udp", s.routes()[0].atPeer(443)), s.dial("udp", s.routes()[1].atPeer(443))}
		attach := s.host.Xdplimit(t, "attach", "eth0", "--rate", "100/s")
		testbed.Check(t, attach.Start())
		attached := make(chan error, 1)
		go func() { attached <- attach.Wait() }()
		for after := 0; after < rounds; after += len(attached) {
			for _, conn := range conns {
				ask(t, conn, window)
				receiveDatagrams(t, conn, window, datagramSize)
			}
			time.Sleep(50 * time.Millisecond)
		}
		testbed.Check(t, <-attached)
	})
}

func TestOwnAnswersSurviveADropRuleAndShed(t *testing.T) {
	const threeFragments = 3000
	eachSite(t, usualPlaces, func(t *testing.T, s *site) {
		serveDatagrams(listenUDP(t, s.peer, 53), 1, threeFragments)
		serve(listenTCP(t, s.peer, 443, nil), sendAsked)
		wantAnswers := func() {
			for _, r := range s.routes() {
				unconnected := listenUDP(t, s.inner, 0)
				for range 5 {
					connected := s.dial("udp", r.atPeer(53))
					ask(t, connected, 1)
					receiveDatagrams(t, connected, 1, threeFragments)
					sendTo(t, unconnected, r.atPeer(53))
					receiveDatagrams(t, unconnected, 1, threeFragments)
				}
				fetch(t, s.dial("tcp", r.atPeer(443)), largeFile/8)
			}
		}
		s.attachPolicy(closed)
		wantAnswers()
		s.run("apply " + writeFile(t, "rules: [{name: default, priority: low}]"))
		s.run("shed low")
		wantAnswers()
		if dropped := s.status().Dropped.Packets; dropped > 0 {
			t.Errorf("%d packets were dropped", dropped)
		}
	})
}

func TestNTPSurvivesADropRuleForItsPort(t *testing.T) {
	eachSite(t, usualPlaces, func(t *testing.T, s *site) {
		serveDatagrams(listenUDP(t, s.peer, 123), 1, 48)
		ntpd := listenUDP(t, s.inner, 123)
		s.attachPolicy("rules: [{name: reflected, protocol: udp, source_ports: [123], action: drop}]")
		for _, r := range s.routes() {
			s.wantWhy(r.udp(123, 123), "drop action")
			for range 10 {
				sendTo(t, ntpd, r.atPeer(123))
				receiveDatagrams(t, ntpd, 1, 48)
			}
		}
		for _, r := range s.routes() {
			s.wantNoFavour(r.udp(123, 123), "drop action")
		}
	})
}

func TestRepliesInsideVLANTags(t *testing.T) {
	t.Parallel()
	s := newSite(t, bridged)
	s.attachPolicy(closed)
	for port, tags := range map[uint16][]uint16{40001: {10}, 40002: {10, 20}} {
		for _, r := range s.routes() {
			question := s.inner.Address(s.peer.Host, frame.UDP(r.inner, r.peer, 53))
			question.SourcePort, question.VLANs = port, tags
			testbed.Check(t, s.inner.Send(question.Bytes()))
			for _, answer := range []frame.Packet{r.udp(53, port), r.udp(54, port)} {
				answer.VLANs = tags
				s.blast(answer, 25)
			}
		}
	}
	if st := s.status(); st.replies() != 100 || st.Dropped.Packets != 100 {
		t.Errorf("%d replies and %d drops, want 100 of each", st.replies(), st.Dropped.Packets)
	}
}

// This outlasts the 30 seconds for which a question alone makes its answers replies.
func TestOneWayStreamLastsAsLongAsItsSocket(t *testing.T) {
	t.Parallel()
	s := newSite(t, onHost)
	nft(t, s.host, "table inet quiet { chain out { type filter hook output priority 0; icmp type destination-unreachable drop; icmpv6 type destination-unreachable drop; }; }")
	listenUDP(t, s.peer, 5004)
	s.attachPolicy(closed)
	var kept, abandoned []frame.Packet
	for _, r := range s.routes() {
		open, gone := s.dial("udp", r.atPeer(5004)), s.dial("udp", r.atPeer(5004))
		ask(t, open, 1)
		ask(t, gone, 1)
		kept, abandoned = append(kept, r.udp(5004, portOf(open))), append(abandoned, r.udp(5004, portOf(gone)))
		gone.Close()
	}
	for end := time.Now().Add(31 * time.Second); time.Now().Before(end); time.Sleep(time.Second) {
		for i := range kept {
			s.blast(kept[i], 1)
			s.blast(abandoned[i], 1)
		}
	}
	for i := range kept {
		s.wantWhy(kept[i], "pass reply")
		s.wantNoFavour(abandoned[i], "drop action")
	}
}

// The peer's stream runs on while the socket is closed, and some of it is let in as ordinary traffic.
func TestTunnelReconnectsFromItsOldPort(t *testing.T) {
	const edge, otherEdge = 7844, 50000
	eachSite(t, []place{onHost, container}, func(t *testing.T, s *site) {
		serveDatagrams(listenUDP(t, s.peer, edge), window, datagramSize)
		serveDatagrams(listenUDP(t, s.peer, otherEdge), window, datagramSize)
		s.attach("--rate 20/day")
		for _, r := range s.routes() {
			var port uint16
			for _, to := range []uint16{edge, edge, otherEdge} {
				client := listenUDP(t, s.inner, port)
				port = portOf(client)
				for range rounds {
					sendTo(t, client, r.atPeer(to))
					receiveDatagrams(t, client, window, datagramSize)
				}
				client.Close()
				for range 3 {
					s.blast(r.udp(to, port), 1)
				}
			}
		}
	})
}

func TestClientWithAFixedPortGetsItsStream(t *testing.T) {
	t.Parallel()
	s := newSite(t, onHost)
	s.serveDownloads()
	client := listenUDP(t, s.host, 40000)
	s.attachPolicy(closed)
	for _, r := range s.routes() {
		sendTo(t, client, r.atPeer(443))
		receiveDatagrams(t, client, window, datagramSize)
	}
}

func TestGuestsStreamOutlastsAPause(t *testing.T) {
	t.Parallel()
	s := newSite(t, bridged)
	s.serveDownloads()
	s.attachPolicy(closed)
	for _, r := range s.routes() {
		conn := s.dial("udp", r.atPeer(443))
		for _, pause := range []time.Duration{20 * time.Second, 80 * time.Second} {
			fetchOverUDP(t, conn)
			s.idle(pause)
			s.wantWhy(r.udp(443, portOf(conn)), "pass reply")
		}
		s.idle(41 * time.Second)
		s.wantNoFavour(r.udp(443, portOf(conn)), "drop action")
	}
}
