package sockets_test

import (
	"net"
	"net/netip"
	"testing"

	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func TestReceivers(t *testing.T) {
	server, client := testbed.Pair(t)
	server.Listen(t, 5000)
	translated := server.Listen(t, 7001)
	server.Exec(t, "nft add table ip nat ; add chain ip nat in { type nat hook prerouting priority dstnat ; } ; add rule ip nat in udp dport 7000 redirect to :7001")
	packet := client.UDP(server.Host, 7000)
	client.Blast(t, lab.Flood{Packet: packet, Count: 1})
	testbed.Eventually(t, "a datagram to be translated", func() bool { return translated.Take().Total() > 0 })

	for local, peer := range map[netip.Addr]netip.Addr{server.IPv4: client.IPv4, server.IPv6: client.IPv6} {
		at := netip.AddrPortFrom
		from := at(peer, packet.SourcePort)
		want := map[[2]netip.AddrPort]sockets.Receiver{
			{from, at(local, 5000)}:                           sockets.Listener,
			{from, at(local, 6000)}:                           sockets.Connected,
			{at(peer, 9), at(local, 6000)}:                    sockets.Nobody,
			{from, at(local, 9)}:                              sockets.Nobody,
			{from, at(local.Next().Next(), 9)}:                sockets.Listener, // a guest
			{from, at(netip.MustParseAddr("203.0.113.7"), 9)}: sockets.Listener, // one that the host has no route to
		}
		if local.Is4() {
			want[[2]netip.AddrPort{from, at(local, 7000)}] = sockets.Listener
		}
		server.In(t, func() error {
			conn, err := net.DialUDP("udp", net.UDPAddrFromAddrPort(at(local, 6000)), net.UDPAddrFromAddrPort(from))
			if err != nil {
				return err
			}
			for ends, receiver := range want {
				if got := new(sockets.Receivers).Of(ends[0], ends[1]); got != receiver {
					t.Errorf("%v reaches %d, want %d", ends, got, receiver)
				}
			}
			return conn.Close()
		})
	}
}
