package wire_test

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// The servers here ignore their errors, since the clients report what is missing.

type control func(network, address string, c syscall.RawConn) error

func withSocket(f func(fd int) error) control {
	return func(_, _ string, c syscall.RawConn) (err error) {
		return errors.Join(c.Control(func(fd uintptr) { err = f(int(fd)) }), err)
	}
}

func listenTCP(t testing.TB, host *testbed.Host, port uint16, c control) net.Listener {
	t.Helper()
	var listener net.Listener
	host.In(t, func() (err error) {
		config := net.ListenConfig{Control: c}
		config.SetMultipathTCP(false)
		listener, err = config.Listen(t.Context(), "tcp", netip.AddrPortFrom(netip.IPv6Unspecified(), port).String())
		return err
	})
	t.Cleanup(func() { listener.Close() })
	return listener
}

func serve(listener net.Listener, handle func(net.Conn)) {
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
}

// sendAsked answers each number with so many bytes.
func sendAsked(conn net.Conn) {
	var size uint32
	for binary.Read(conn, binary.BigEndian, &size) == nil {
		_, _ = conn.Write(make([]byte, size))
	}
}

func ask(t testing.TB, conn net.Conn, size uint32) {
	t.Helper()
	testbed.Check(t, conn.SetDeadline(time.Now().Add(patience)))
	testbed.Check(t, binary.Write(conn, binary.BigEndian, size))
}

func receive(t testing.TB, conn net.Conn, size uint32) {
	t.Helper()
	if got, err := io.CopyN(io.Discard, conn, int64(size)); err != nil {
		t.Fatalf("got %d of %d bytes from %s: %v", got, size, conn.RemoteAddr(), err)
	}
}

func fetch(t testing.TB, conn net.Conn, size uint32) {
	t.Helper()
	ask(t, conn, size)
	receive(t, conn, size)
}

func dialWith(t testing.TB, from *testbed.Host, dialer net.Dialer, network string, to netip.AddrPort) net.Conn {
	t.Helper()
	var conn net.Conn
	dialer.Timeout = patience
	from.In(t, func() (err error) { conn, err = dialer.Dial(network, to.String()); return err })
	t.Cleanup(func() { conn.Close() })
	testbed.Check(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}

// dial connects from the site's inner host.
func (s *site) dial(network string, to netip.AddrPort) net.Conn {
	s.t.Helper()
	bind := withSocket(func(fd int) error { return unix.BindToDevice(fd, s.device) })
	return dialWith(s.t, s.inner, net.Dialer{Control: bind}, network, to)
}

func portOf(conn net.Conn) uint16 { return netip.MustParseAddrPort(conn.LocalAddr().String()).Port() }

func tcpInfo(t testing.TB, conn net.Conn) (info *unix.TCPInfo) {
	t.Helper()
	raw, err := conn.(*net.TCPConn).SyscallConn()
	testbed.Check(t, err)
	testbed.Check(t, withSocket(func(fd int) (err error) {
		info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		return err
	})("", "", raw))
	return info
}

// listenUDP leaves the choice of the port to the kernel if it is 0.
func listenUDP(t testing.TB, host *testbed.Host, port uint16) (conn *net.UDPConn) {
	t.Helper()
	host.In(t, func() (err error) { conn, err = net.ListenUDP("udp", &net.UDPAddr{Port: int(port)}); return err })
	t.Cleanup(func() { conn.Close() })
	return conn
}

// serveDatagrams answers each datagram with so many of a size.
func serveDatagrams(conn *net.UDPConn, count, size int) {
	go func() {
		datagram := make([]byte, size)
		for _, from, err := conn.ReadFrom(datagram); err == nil; _, from, err = conn.ReadFrom(datagram) {
			for range count {
				_, _ = conn.WriteTo(datagram, from)
			}
		}
	}()
}

func sendTo(t testing.TB, conn *net.UDPConn, to netip.AddrPort) {
	t.Helper()
	_, err := conn.WriteToUDPAddrPort([]byte("hello"), to)
	testbed.Check(t, err)
}

func receiveDatagrams(t testing.TB, conn net.Conn, count, size int) {
	t.Helper()
	testbed.Check(t, conn.SetReadDeadline(time.Now().Add(patience)))
	datagram := make([]byte, size+1)
	for i := range count {
		if n, err := conn.Read(datagram); err != nil || n != size {
			t.Fatalf("datagram %d of %d at %s has %d of %d bytes: %v", i+1, count, conn.LocalAddr(), n, size, err)
		}
	}
}

// tap sees a link's frames: those that leave, and those that XDP lets in.
type tap struct{ fd int }

func newTap(t testing.TB, host *testbed.Host) tap {
	t.Helper()
	const everyProtocol = unix.ETH_P_ALL << 8 // in network order
	link, err := host.Netlink.LinkByName("eth0")
	testbed.Check(t, err)
	var fd int
	host.In(t, func() (err error) {
		fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		return err
	})
	t.Cleanup(func() { unix.Close(fd) })
	testbed.Check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 128<<20))
	testbed.Check(t, unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: link.Attrs().Index}))
	return tap{fd}
}

// send puts a frame on the link so many times. Unlike a host's Send, it opens no socket, which is slow.
func (p tap) send(t testing.TB, data []byte, count int) {
	t.Helper()
	for range count {
		_, err := unix.Write(p.fd, data)
		testbed.Check(t, err)
	}
}

// take returns the frames since the last call, allowing a moment for those on their way.
func (p tap) take() (frames [][]byte) {
	time.Sleep(50 * time.Millisecond)
	for {
		data := make([]byte, 1600)
		n, err := unix.Read(p.fd, data)
		if err != nil {
			return frames
		}
		frames = append(frames, data[:n])
	}
}
