package floods

import (
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// replaceEth0 returns the file through which the host's new eth0 sends and receives.
func (r *rig) replaceEth0(host *testbed.Host, mode netlink.TuntapMode) *os.File {
	device := &netlink.Tuntap{LinkAttrs: netlink.LinkAttrs{Name: lab.Interface, TxQLen: 10_000}, Mode: mode, Flags: netlink.TUNTAP_NO_PI, Queues: 1}
	host.In(r.t, func() error { return netlink.LinkAdd(device) })
	r.t.Cleanup(func() { device.Fds[0].Close() })
	host.Exec(r.t, "ip link set eth0 arp off up")
	testbed.Check(r.t, host.AddAddress(lab.Interface, netip.PrefixFrom(host.IPv4, 24)))
	return device.Fds[0]
}

// moveBehindTun makes the server's eth0 a tun device. The client's is a tap, since floods are frames.
func (r *rig) moveBehindTun() {
	r.server.Exec(r.t, "ip link delete eth0")
	tun, tap := r.replaceEth0(r.server, netlink.TUNTAP_MODE_TUN), r.replaceEth0(r.client, netlink.TUNTAP_MODE_TAP)
	testbed.Check(r.t, r.client.Netlink.LinkSetHardwareAddr(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: lab.Interface}}, r.client.MAC[:]))
	testbed.Check(r.t, r.server.SetGateway(r.client.IPv4))
	header := slices.Concat(r.client.MAC[:], r.server.MAC[:], []byte{0x08, 0x00})
	relay := func(from, to *os.File, convert func([]byte) []byte) {
		data := make([]byte, 1<<16)
		for n, err := from.Read(data); err == nil; n, err = from.Read(data) {
			_, _ = to.Write(convert(data[:n])) // fails only at the test's end
		}
	}
	go relay(tap, tun, func(frame []byte) []byte { return frame[len(header):] })
	go relay(tun, tap, func(packet []byte) []byte { return slices.Concat(header, packet) })
}

func floodedBehindTun(t *testing.T) {
	r := newRig(t)
	r.moveBehindTun()
	server := r.startEcho(400, 0)
	r.startAgent(auto)
	got := r.protectionUnder(400, server.answered.Load, 4*time.Second)
	if t.Logf("%+v", got); !got.isEnough() {
		t.Fail()
	}
}
