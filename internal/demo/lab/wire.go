package lab

import (
	"errors"
	"fmt"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/frame"
)

// UDP describes a 60-byte IPv4 datagram from this host to a port of another.
func (h *Host) UDP(to *Host, port uint16) frame.Packet {
	const shortestFrame = 60
	packet := h.Address(to, frame.UDP(h.IPv4, to.IPv4, port))
	packet.Length = shortestFrame
	return packet
}

// Address fills in the MAC addresses that take a packet from this host to another, and that host's
// IP address if the packet has no destination.
func (h *Host) Address(to *Host, packet frame.Packet) frame.Packet {
	packet.SourceMAC, packet.DestinationMAC = h.MAC, to.MAC
	if packet.Destination == (netip.Addr{}) {
		packet.Destination = to.IPv6
		if packet.Source.Is4() {
			packet.Destination = to.IPv4
		}
	}
	return packet
}

// Send puts frames on the host's Interface. To send often, keep a Wire: closing one takes some
// milliseconds.
func (h *Host) Send(frames ...[]byte) error {
	wire, err := h.Wire(Interface)
	if err != nil {
		return err
	}
	defer wire.Close()
	return wire.Send(frames...)
}

// Wire sends raw frames on one link.
type Wire struct{ fd int }

// Wire opens a link for sending.
func (n *Namespace) Wire(name string) (*Wire, error) {
	link, err := n.Netlink.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("find %s: %w", name, err)
	}
	wire := new(Wire)
	err = n.Do(func() (err error) {
		wire.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0) // protocol 0 receives nothing
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("open a packet socket: %w", err)
	}
	if err := unix.Bind(wire.fd, &unix.SockaddrLinklayer{Ifindex: link.Attrs().Index}); err != nil {
		wire.Close()
		return nil, fmt.Errorf("bind to %s: %w", name, err)
	}
	return wire, nil
}

// Close releases the socket.
func (w *Wire) Close() { _ = unix.Close(w.fd) }

// message is struct mmsghdr.
type message struct {
	header unix.Msghdr
	_      uint32
}

// Send sends the frames in order, with as few system calls as it can.
func (w *Wire) Send(frames ...[]byte) error {
	vectors, messages := make([]unix.Iovec, len(frames)), make([]message, len(frames))
	for i, data := range frames {
		vectors[i].Base = unsafe.SliceData(data)
		vectors[i].SetLen(len(data))
		messages[i].header.Iov, messages[i].header.Iovlen = &vectors[i], 1
	}
	return w.sendAll(messages)
}

func (w *Wire) sendAll(messages []message) error {
	// A veth whose peer runs XDP has a ring of 256 frames, and refuses more until the peer has run.
	// A frame that is still refused after this many tries has no peer to go to.
	const patience = 20_000
	for refusals := 0; len(messages) > 0; {
		sent, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(w.fd), uintptr(unsafe.Pointer(&messages[0])), uintptr(len(messages)), 0, 0, 0)
		switch {
		case errno == 0:
			messages, refusals = messages[sent:], 0
		case (errors.Is(errno, unix.ENOBUFS) || errors.Is(errno, unix.EINTR)) && refusals < patience:
			refusals++
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 50_000}, nil)
		default:
			return fmt.Errorf("send frames: %w", errno)
		}
	}
	return nil
}
