package wire_test

import (
	"testing"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// An untagged SYN to an address that sends with a tag is what a NIC that strips tags delivers.
func TestCookiesStayOffTheNativeVLAN(t *testing.T) {
	t.Parallel()
	s := newSite(t, onHost)
	s.hearCookies()
	s.attach("--capacity 1/day")
	answers := newTap(t, s.peer)
	for _, native := range s.routes() {
		tagged := route{native.inner.Next().Next(), native.peer}
		sent := frame.UDP(tagged.inner, tagged.peer, 9)
		sent.VLANs = []uint16{10}
		s.sendOut(sent)
		cookies := func(r route, tags ...uint16) (count int) {
			syn, sources := frame.TCP(r.peer, r.inner, 80, frame.SYN), lab.Forged4
			if syn.VLANs = tags; r.peer.Is6() {
				sources = lab.Forged6
			}
			s.peer.Blast(t, lab.Flood{Packet: s.peer.Address(s.host.Host, syn), Sources: sources, Count: 100})
			for _, data := range answers.take() {
				if f := frame.Parse(data, len(data)); f.TCPFlags == frame.SYN|frame.ACK && f.Source == r.inner {
					count++
				}
			}
			return count
		}
		if got := cookies(tagged); got > 0 {
			t.Errorf("%s sent %d cookies without its tag", tagged.inner, got)
		}
		testbed.Eventually(t, "cookies where the tag was left on", func() bool { return cookies(tagged, 10) > 0 })
		testbed.Eventually(t, "cookies on the native VLAN", func() bool { return cookies(native) > 10 })
	}
}
