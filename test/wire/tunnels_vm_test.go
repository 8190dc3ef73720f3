//go:build vm

package wire_test

import (
	"crypto/ecdh"
	"crypto/rand"
	"fmt"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const wireGuardPort = 51820

func digAs(kind string, outerFamily int) func(*site, string) {
	return func(s *site, name string) {
		r := s.routes()[outerFamily/6]
		s.host.Exec(s.t, fmt.Sprintf("ip link add %s type %s local %s remote %s", name, kind, r.inner, r.peer))
		s.peer.Exec(s.t, fmt.Sprintf("ip link add %s type %s local %s remote %s", name, kind, r.peer, r.inner))
	}
}

func digWireGuard(s *site, name string) {
	hosts := []*testbed.Host{s.host, s.peer}
	var keys [2]*ecdh.PrivateKey
	for i := range keys {
		var err error
		keys[i], err = ecdh.X25519().GenerateKey(rand.Reader)
		testbed.Check(s.t, err)
	}
	for i, host := range hosts {
		host.Exec(s.t, "ip link add "+name+" type wireguard")
		host.In(s.t, func() error { return setWireGuard(name, keys[i], keys[1-i].PublicKey(), hosts[1-i]) })
	}
}

// setWireGuard does what "wg set" would, for one peer that may send from any address.
func setWireGuard(name string, own *ecdh.PrivateKey, theirs *ecdh.PublicKey, far *testbed.Host) error {
	family, err := netlink.GenlFamilyGet(unix.WG_GENL_NAME)
	if err != nil {
		return err
	}
	peers := nl.NewRtAttr(unix.WGDEVICE_A_PEERS|unix.NLA_F_NESTED, nil)
	peer := peers.AddRtAttr(unix.NLA_F_NESTED, nil)
	peer.AddRtAttr(unix.WGPEER_A_PUBLIC_KEY, theirs.Bytes())
	peer.AddRtAttr(unix.WGPEER_A_ENDPOINT, slices.Concat(nl.Uint16Attr(unix.AF_INET), nl.BEUint16Attr(wireGuardPort), far.IPv4.AsSlice(), make([]byte, 8)))
	allowed := peer.AddRtAttr(unix.WGPEER_A_ALLOWEDIPS|unix.NLA_F_NESTED, nil)
	for family, size := range map[uint16]int{unix.AF_INET: 4, unix.AF_INET6: 16} {
		all := allowed.AddRtAttr(unix.NLA_F_NESTED, nil)
		all.AddRtAttr(unix.WGALLOWEDIP_A_FAMILY, nl.Uint16Attr(family))
		all.AddRtAttr(unix.WGALLOWEDIP_A_IPADDR, make([]byte, size))
		all.AddRtAttr(unix.WGALLOWEDIP_A_CIDR_MASK, []byte{0})
	}
	request := nl.NewNetlinkRequest(int(family.ID), unix.NLM_F_ACK)
	request.AddData(&nl.Genlmsg{Command: unix.WG_CMD_SET_DEVICE, Version: unix.WG_GENL_VERSION})
	request.AddData(nl.NewRtAttr(unix.WGDEVICE_A_IFNAME, nl.ZeroTerminated(name)))
	request.AddData(nl.NewRtAttr(unix.WGDEVICE_A_PRIVATE_KEY, own.Bytes()))
	request.AddData(nl.NewRtAttr(unix.WGDEVICE_A_LISTEN_PORT, nl.Uint16Attr(wireGuardPort)))
	request.AddData(peers)
	_, err = request.Execute(unix.NETLINK_GENERIC, 0)
	return err
}

// The outer packets all come from one source, and are far more than its limit.
func TestKernelTunnelsAreChargedOnlyInside(t *testing.T) {
	s := limitsInside(t,
		tunnel{"wg7", digWireGuard, []int{4, 6}}, tunnel{"gre7", digAs("gre", 4), []int{4, 6}}, tunnel{"ipip7", digAs("ipip", 4), []int{4}},
		tunnel{"sit7", digAs("sit", 4), []int{6}}, tunnel{"ip6gre7", digAs("ip6gre", 6), []int{4}}, tunnel{"ip6tnl7", digAs("ip6tnl", 6), []int{6}})
	outer := s.routes()[0].udp(4000, wireGuardPort)
	s.wantWhy(outer, "pass tunnel")
	s.run("detach wg7")
	s.wantWhy(outer, "pass within")
}
