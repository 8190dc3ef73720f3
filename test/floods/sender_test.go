package floods

import (
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"net"
	"net/netip"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

const batchSize = len(senderBatch{}.Frames)

// sender is the fastest way to send from the client. Like a wire, it does not wait for a full ring.
type sender struct {
	senderObjects
	*rig
	batch  senderBatch
	packet frame.Packet
	source func() netip.Addr
}

func (r *rig) newSender(packet frame.Packet, source func() netip.Addr) *sender {
	s := &sender{rig: r, packet: packet, source: source}
	s.batch.Ifindex = uint32(r.indexOf(r.client, lab.Interface))
	testbed.Check(r.t, loadSenderObjects(&s.senderObjects, nil))
	r.t.Cleanup(func() { _ = s.Close() })
	return s
}

// send returns how many of the frames were lost. Each has a source and a source port of its own.
// Call it in the client's namespace.
func (s *sender) send(count int) (lost int) {
	const firstPort, ports = 32768, 28232 // as Linux's clients have
	var last []byte
	for i := range count {
		s.packet.Source, s.packet.SourcePort, s.packet.Seq = s.source(), uint16(firstPort+rand.N(ports)), rand.Uint32()
		last = s.packet.Append(s.batch.Frames[i][:0])
	}
	if s.batch.Count = uint32(count); count == 0 {
		return 0
	}
	errSet := s.Batch.Set(&s.batch)
	missing, err := s.SendBatch.Run(&ebpf.RunOptions{Data: last})
	if err := errors.Join(errSet, err); err != nil {
		s.t.Error(err)
	}
	return int(missing)
}

// mixer puts the clients' frames amid a flood's. Left alone they would be sent while the flood pauses
// to give them its CPU, and would find the room and the tokens that gather meanwhile.
type mixer struct {
	*sender
	in, out int // packet sockets
	frame   [1514]byte
}

// divertClients sends all that the client has for the server through the mixer from now on.
func (s *sender) divertClients() *mixer {
	testbed.Check(s.t, lab.Veth(s.client.Namespace, "clients", s.client.Namespace, "mixer"))
	m := &mixer{sender: s, in: s.packetSocket("mixer", unix.ETH_P_IP), out: s.packetSocket(lab.Interface, 0)}
	s.shell(s.client, fmt.Sprintf("ip neighbour add %[1]s lladdr %[2]s dev clients; ip route add %[1]s dev clients",
		s.server.IPv4, net.HardwareAddr(s.server.MAC[:])))
	return m
}

// packetSocket receives the client's frames of one protocol, and never waits.
func (r *rig) packetSocket(device string, protocol uint16) (fd int) {
	r.client.In(r.t, func() (err error) {
		fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		return err
	})
	r.t.Cleanup(func() { _ = unix.Close(fd) })
	testbed.Check(r.t, unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: r.indexOf(r.client, device), Protocol: bits.ReverseBytes16(protocol)}))
	return fd
}

// sendBatch puts a client's frame, if one waits, at a random place in a batch of the flood.
func (m *mixer) sendBatch() (lost int) {
	size, err := unix.Read(m.in, m.frame[:])
	if err != nil {
		return m.send(batchSize)
	}
	ahead := rand.N(batchSize + 1)
	lost = m.send(ahead)
	_, _ = unix.Write(m.out, m.frame[:size]) // the ring may be full
	return lost + m.send(batchSize-ahead)
}

func (r *rig) queryPacket() frame.Packet {
	packet := r.client.UDP(r.server.Host, port)
	packet.Payload = query
	return packet
}

// synPacket has the options that Linux sends.
func (r *rig) synPacket() frame.Packet {
	packet := r.client.Address(r.server.Host, frame.TCP(r.client.IPv4, r.server.IPv4, 80, frame.SYN))
	packet.TCPOptions = []byte{2, 4, 5, 180, 4, 2, 8, 10, 0, 0, 0, 1, 0, 0, 0, 0, 1, 3, 3, 7}
	return packet
}
