package frame

import (
	"encoding/binary"
	"net/netip"
)

// Protocols whose headers the builder writes. Any other gets only its payload.
const (
	ProtocolICMP   = 1
	ProtocolTCP    = 6
	ProtocolUDP    = 17
	ProtocolICMPv6 = 58
)

// TCP flags.
const (
	FIN = 1 << iota
	SYN
	RST
	PSH
	ACK
)

const ephemeralPort = 40000

func (p *Packet) appendTransport(b []byte) []byte {
	if p.Fragment.Offset > 0 {
		return b
	}
	switch p.Protocol {
	case ProtocolUDP:
		return appendWords(b, p.SourcePort, p.Port, 0, 0)
	case ProtocolTCP:
		const headerWords, window = 5, 0xffff
		b = appendWords(b, p.SourcePort, p.Port)
		b = binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(b, p.Seq), p.Ack)
		b = append(b, byte(headerWords+len(p.TCPOptions)/4)<<4, p.Flags)
		return append(appendWords(b, window, 0, 0), p.TCPOptions...)
	case ProtocolICMP, ProtocolICMPv6:
		return appendZeros(append(b, p.Type, p.Code), 6)
	}
	return b
}

// finishTransport fills in what depends on the payload.
func (p *Packet) finishTransport(segment []byte) {
	if p.Fragment.Offset > 0 {
		return
	}
	pseudoHeader := sumAddress(p.Source) + sumAddress(p.Destination) + uint64(p.Protocol) + uint64(len(segment))
	switch p.Protocol {
	case ProtocolUDP:
		binary.BigEndian.PutUint16(segment[4:], uint16(len(segment)))
		value := checksum(pseudoHeader + sum(segment))
		if value == 0 {
			value = 0xffff // zero means that there is no checksum
		}
		binary.BigEndian.PutUint16(segment[6:], value)
	case ProtocolTCP:
		binary.BigEndian.PutUint16(segment[16:], checksum(pseudoHeader+sum(segment)))
	case ProtocolICMPv6:
		binary.BigEndian.PutUint16(segment[2:], checksum(pseudoHeader+sum(segment)))
	case ProtocolICMP:
		binary.BigEndian.PutUint16(segment[2:], checksum(sum(segment)))
	}
}

// sumAddress may take an IPv4 address in its mapped form: the ffff that this adds is a zero in
// ones' complement.
func sumAddress(address netip.Addr) uint64 {
	bytes := address.As16()
	return sum(bytes[:])
}

func sum(b []byte) (total uint64) {
	for ; len(b) >= 4; b = b[4:] {
		total += uint64(binary.BigEndian.Uint32(b))
	}
	var rest [4]byte
	copy(rest[:], b)
	return total + uint64(binary.BigEndian.Uint32(rest[:]))
}

// checksum folds a sum into the Internet checksum of RFC 1071.
func checksum(total uint64) uint16 {
	for total > 0xffff {
		total = total>>16 + total&0xffff
	}
	return ^uint16(total)
}
