package lab

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Sink is a socket that counts what reaches it, by source.
type Sink struct {
	conn   net.PacketConn
	socket syscall.RawConn

	mu     sync.Mutex
	counts Counts
}

// Counts are datagrams by source.
type Counts map[netip.Addr]int

// Total is the sum over all sources.
func (c Counts) Total() (total int) {
	for _, count := range c {
		total += count
	}
	return total
}

// Sink listens on a UDP port in both families.
func (n *Namespace) Sink(port uint16) (*Sink, error) { return n.sink("udp", fmt.Sprint(":", port)) }

// TCPSink gets a copy of each IPv4 segment that reaches TCP.
func (n *Namespace) TCPSink() (*Sink, error) { return n.sink("ip4:6", "") }

func (n *Namespace) sink(network, address string) (*Sink, error) {
	s := &Sink{counts: Counts{}}
	err := n.Do(func() (err error) {
		s.conn, err = net.ListenPacket(network, address)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := s.start(); err != nil {
		s.Close()
		return nil, fmt.Errorf("listen on %s %s: %w", network, address, err)
	}
	return s, nil
}

func (s *Sink) start() (err error) {
	// Room for some 100k datagrams, so that a reader that is held up loses none.
	const buffer = 64 << 20
	if s.socket, err = s.conn.(syscall.Conn).SyscallConn(); err != nil {
		return err
	}
	var refused error
	err = s.socket.Control(func(fd uintptr) {
		refused = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, buffer)
	})
	if err := errors.Join(err, refused); err != nil {
		return err
	}
	go func() {
		_ = s.socket.Read(func(fd uintptr) bool { s.drain(fd); return false }) // until Close
	}()
	return nil
}

// drain counts the datagrams that are waiting.
func (s *Sink) drain(fd uintptr) {
	for s.receive(int(fd)) {
	}
}

func (s *Sink) receive(fd int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, from, err := unix.Recvfrom(fd, nil, unix.MSG_DONTWAIT)
	switch from := from.(type) {
	case *unix.SockaddrInet4:
		s.counts[netip.AddrFrom4(from.Addr)]++
	case *unix.SockaddrInet6:
		s.counts[netip.AddrFrom16(from.Addr).Unmap()]++
	}
	return err == nil
}

// Take returns what has arrived since the last call, allowing a moment for packets on their way.
func (s *Sink) Take() Counts {
	time.Sleep(20 * time.Millisecond)
	_ = s.socket.Control(s.drain) // fails only after Close, when nothing is waiting
	s.mu.Lock()
	defer s.mu.Unlock()
	counts := s.counts
	s.counts = Counts{}
	return counts
}

// Close stops listening.
func (s *Sink) Close() { _ = s.conn.Close() }
