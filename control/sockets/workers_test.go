package sockets_test

import (
	"net"
	"net/netip"
	"testing"

	"github.com/xdplimit/xdplimit/control/sockets"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

func TestWorkersAreTheSocketsThatAPacketGoesTo(t *testing.T) {
	server, _ := testbed.Pair(t)
	server.In(t, func() error {
		for _, bound := range [][2]string{{"udp4", "192.0.2.1:1"}, {"udp4", "127.0.0.1:1"}, {"udp6", "[::]:1"}, {"udp", ":2"}, {"udp6", "[::]:3"}} {
			conn, err := net.ListenPacket(bound[0], bound[1])
			if err != nil {
				return err
			}
			defer conn.Close()
		}
		for to, want := range map[string]string{
			"192.0.2.1:1": "192.0.2.1:1", "192.0.2.9:1": "", "[2001:db8::1]:1": "[::]:1", "192.0.2.1:2": "[::]:2", "192.0.2.1:3": "",
		} {
			workers, err := sockets.Workers(policy.UDP, netip.MustParseAddrPort(to), nil)
			got := ""
			for _, w := range workers {
				got += w.Local.String()
			}
			if got != want || err != nil {
				t.Errorf("%s goes to %q, %v; want %q", to, got, err, want)
			}
		}
		return nil
	})
}
