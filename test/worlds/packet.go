package worlds

import (
	"encoding/binary"
	"net/netip"

	"github.com/xdplimit/xdplimit/internal/frame"
)

var server4, server6 = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")

// packet is one that is sent to the server.
type packet struct {
	source     netip.Addr
	service    Service
	sourcePort uint16
	ttl        uint8
	flags      uint8
	seq, ack   uint32
	size       int    // of the payload
	start      uint64 // the payload's first bytes
	payload    []byte // if set, the whole of it
}

// shape is what an application's payloads look like.
type shape struct {
	shortest, longest int
	lowest, highest   uint8 // the first byte
}

var (
	queryShape   = shape{28, 75, 0, 255} // it starts with a random ID
	gameShape    = shape{30, 140, 1, 6}
	voiceShape   = shape{70, 172, 0x80, 0x80}
	initialShape = shape{1200, 1252, 0xc0, 0xcf}
	quicShape    = shape{28, 90, 0x40, 0x7f}
	requestShape = shape{100, 700, 0x16, 0x17}
	emptyShape   = shape{}
)

// fill gives a packet a payload. Middling sizes are the most common.
func (s shape) fill(p *packet, d dice) {
	width := s.longest - s.shortest + 1
	p.size = s.shortest + (d.IntN(width)+d.IntN(width))/2
	p.start = uint64(int(s.lowest)+d.IntN(int(s.highest-s.lowest)+1))<<56 | d.Uint64()>>8
}

func clientPort(d dice) uint16 { return uint16(32768 + d.IntN(28232)) }

// appendFrame builds the frame's start, as a capture would keep it, and returns the whole frame's length.
func (p *packet) appendFrame(b []byte) (start []byte, length int) {
	const ethernet, udpHeader = 14, 8
	var payload [8]byte
	binary.BigEndian.PutUint64(payload[:], p.start)
	f := frame.Packet{
		Source: p.source, Destination: server6, Protocol: frame.ProtocolUDP, HopLimit: p.ttl,
		SourcePort: p.sourcePort, Port: p.service.Port, Flags: p.flags, Seq: p.seq, Ack: p.ack,
	}
	lengthAt := ethernet + 4
	if p.source.Is4() {
		f.Destination, lengthAt = server4, ethernet+2
	}
	if p.service.TCP {
		f.Protocol = frame.ProtocolTCP
	}
	b = f.Append(b)
	length = len(b) + p.size
	binary.BigEndian.PutUint16(b[lengthAt:], binary.BigEndian.Uint16(b[lengthAt:])+uint16(p.size))
	if !p.service.TCP {
		binary.BigEndian.PutUint16(b[len(b)-4:], uint16(udpHeader+p.size))
	}
	if p.payload != nil {
		return append(b, p.payload...), length
	}
	return append(b, payload[:min(p.size, len(payload))]...), length
}

// resetFor returns what a TCP that sent a SYN says to a frame that the limiter sent back:
// a reset, if that acknowledges anything but the SYN (RFC 9293, section 3.10.7.3).
func resetFor(syn *packet, answer []byte) (reset packet, ok bool) {
	segment := answer[14+40:]
	if syn.source.Is4() {
		segment = answer[14+20:]
	}
	reset = *syn
	reset.flags, reset.seq = frame.RST, binary.BigEndian.Uint32(segment[8:])
	return reset, segment[13]&(frame.ACK|frame.RST) == frame.ACK && reset.seq != syn.seq+1
}
