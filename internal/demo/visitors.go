package demo

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
)

const (
	// patience is how long a visitor waits: not until TCP would retry by itself.
	patience = 900 * time.Millisecond

	visitorsPerScene = 40
	webPort          = 80
	homePage         = "welcome"
)

// visitorAddresses all belong to the client, and each visitor gets a /24 of them.
var visitorAddresses = netip.MustParsePrefix("100.64.0.0/16")

// routeVisitors lets the server answer visitors and forged addresses. The flooder discards the latter.
func (s *stage) routeVisitors() error {
	const loopback = 1
	visitors := netipx.PrefixIPNet(visitorAddresses)
	return errors.Join(
		s.client.Netlink.RouteAdd(&netlink.Route{Dst: visitors, LinkIndex: loopback, Type: unix.RTN_LOCAL, Table: unix.RT_TABLE_LOCAL, Scope: netlink.SCOPE_HOST}),
		s.server.Netlink.RouteAdd(&netlink.Route{Dst: visitors, Gw: s.client.IPv4.AsSlice()}),
		s.server.SetGateway(s.flooder.IPv4),
		s.server.LetXDPSend(),
	)
}

func (s *stage) serveWeb() (listener net.Listener, err error) {
	if err := s.server.Do(func() (err error) {
		listener, err = net.ListenTCP("tcp4", &net.TCPAddr{Port: webPort})
		return err
	}); err != nil {
		return nil, err
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = io.WriteString(conn, homePage) // the visitor counts what is missing
			conn.Close()
		}
	}()
	return listener, nil
}

func (s *stage) visitUnderFlood(ctx context.Context) (result Result, err error) {
	listener, err := s.serveWeb()
	if err != nil {
		return result, err
	}
	defer listener.Close()
	segments, err := s.server.TCPSink()
	if err != nil {
		return result, err
	}
	defer segments.Close()

	var flooder errgroup.Group
	flooder.Go(func() (err error) {
		syn := s.flooder.Address(s.server, frame.TCP(s.flooder.IPv4, s.server.IPv4, webPort, frame.SYN))
		result.Flood.Sent, err = s.flooder.Flood(ctx, lab.Flood{Packet: syn, Sources: lab.Forged4, Rate: floodRate, For: duration})
		return err
	})
	result.Client = s.sendVisitors(ctx)
	err = errors.Join(flooder.Wait(), ctx.Err())
	for source, count := range segments.Take() {
		if lab.Forged4.Contains(source) {
			result.Flood.Received += count
		}
	}
	return result, err
}

// sendVisitors spreads them over the flood, clear of its start and its end.
func (s *stage) sendVisitors(ctx context.Context) Tally {
	const gap = duration / (visitorsPerScene + 10)
	var visits sync.WaitGroup
	var served atomic.Int32
	for i := range visitorsPerScene {
		s.visitors++
		from := visitorAddresses.Addr().As4()
		from[2], from[3] = byte(s.visitors), 1
		visits.Go(func() {
			time.Sleep(time.Duration(i+5) * gap)
			if s.visit(ctx, from[:]) {
				served.Add(1)
			}
		})
	}
	visits.Wait()
	return Tally{Sent: visitorsPerScene, Received: int(served.Load())}
}

func (s *stage) visit(ctx context.Context, from net.IP) (served bool) {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: from}, Deadline: time.Now().Add(patience)}
	var conn net.Conn
	if s.client.Do(func() (err error) {
		conn, err = dialer.DialContext(ctx, "tcp4", netip.AddrPortFrom(s.server.IPv4, webPort).String())
		return err
	}) != nil {
		return false
	}
	defer conn.Close()
	if conn.SetDeadline(dialer.Deadline) != nil {
		return false
	}
	_, err := io.ReadFull(conn, make([]byte, len(homePage)))
	return err == nil
}
