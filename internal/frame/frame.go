// Package frame builds Ethernet frames from a description, and parses them. It builds what it is
// told to, sensible or not, since tests need odd frames as much as ordinary ones.
package frame

import (
	"encoding/binary"
	"net/netip"
)

// EtherTypes that the builder writes, and one that is not IP.
const (
	EtherIPv4 = 0x0800
	EtherARP  = 0x0806
	EtherVLAN = 0x8100
	EtherIPv6 = 0x86dd
	EtherQinQ = 0x88a8
)

// MAC is an Ethernet address.
type MAC [6]byte

// Packet describes one frame. Only Source and Destination are needed, and Source picks the family.
type Packet struct {
	SourceMAC, DestinationMAC MAC
	VLANs                     []uint16 // outermost first; all but the last are 802.1ad tags

	Source, Destination netip.Addr
	Protocol            uint8
	HopLimit            uint8    // 64 if zero
	Options             []byte   // IPv4 options, padded to whole words
	Extensions          []uint8  // IPv6 extension headers by number, each of the smallest size
	Fragment            Fragment // the zero value is a whole packet

	SourcePort, Port uint16 // TCP and UDP
	Flags            uint8  // TCP
	Seq, Ack         uint32 // TCP
	TCPOptions       []byte // whole words
	Type, Code       uint8  // ICMP of both families

	Payload []byte
	Length  int // of the whole frame: a shorter one gets zeros added to its payload
}

// Fragment places a packet in a larger one. With an Offset it has no transport header.
type Fragment struct {
	ID     uint16
	Offset int // in bytes, a multiple of 8
	More   bool
}

// UDP describes a datagram from an ephemeral port.
func UDP(source, destination netip.Addr, port uint16) Packet {
	return Packet{Source: source, Destination: destination, Protocol: ProtocolUDP, SourcePort: ephemeralPort, Port: port}
}

// TCP describes a segment from an ephemeral port.
func TCP(source, destination netip.Addr, port uint16, flags uint8) Packet {
	p := UDP(source, destination, port)
	p.Protocol, p.Flags = ProtocolTCP, flags
	return p
}

// ICMP describes a message in the ICMP of the source's family.
func ICMP(source, destination netip.Addr, kind, code uint8) Packet {
	p := Packet{Source: source, Destination: destination, Protocol: ProtocolICMPv6, Type: kind, Code: code}
	if source.Is4() {
		p.Protocol = ProtocolICMP
	}
	return p
}

// Raw returns a frame of any EtherType, with zero addresses.
func Raw(etherType uint16, payload []byte) []byte {
	return append(new(Packet).appendEthernet(nil, etherType), payload...)
}

// Bytes returns the frame in a new slice.
func (p Packet) Bytes() []byte {
	const usualHeaders = 80
	return p.Append(make([]byte, 0, max(p.Length, usualHeaders+len(p.Payload))))
}

// Append adds the frame to b. It does not allocate when b has room.
func (p Packet) Append(b []byte) []byte {
	start := len(b)
	etherType, appendIP, finishIP := uint16(EtherIPv6), appendIPv6, finishIPv6
	if p.Source.Is4() {
		etherType, appendIP, finishIP = EtherIPv4, appendIPv4, finishIPv4
	}
	b = p.appendEthernet(b, etherType)
	network := len(b)
	b = appendIP(b, p)
	transport := len(b)
	b = append(p.appendTransport(b), p.Payload...)
	b = appendZeros(b, start+p.Length-len(b))
	finishIP(b[network:])
	p.finishTransport(b[transport:])
	return b
}

func (p *Packet) appendEthernet(b []byte, etherType uint16) []byte {
	b = append(append(b, p.DestinationMAC[:]...), p.SourceMAC[:]...)
	for i, id := range p.VLANs {
		tag := uint16(EtherQinQ)
		if i == len(p.VLANs)-1 {
			tag = EtherVLAN
		}
		b = appendWords(b, tag, id)
	}
	return appendWords(b, etherType)
}

func appendWords(b []byte, words ...uint16) []byte {
	for _, word := range words {
		b = binary.BigEndian.AppendUint16(b, word)
	}
	return b
}

func appendZeros(b []byte, n int) []byte {
	return append(b, make([]byte, max(n, 0))...)
}
