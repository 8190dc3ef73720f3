package frame

import (
	"encoding/binary"
	"net/netip"

	"github.com/xdplimit/xdplimit/policy"
)

// Parse returns what rules see of a frame, given its first bytes and its whole
// length. The source is invalid if it is not IP. What those bytes do not reach
// is missing from the result, whose payload is a part of head.
func Parse(head []byte, length int) (f policy.Flow) {
	f.Headless = true
	var segment []byte
	switch etherType, at := SkipTags(head); {
	case etherType == EtherIPv4 && len(head) >= at+ipv4HeaderSize:
		segment = parseIPv4(&f, head[at:], length-at)
	case etherType == EtherIPv6 && len(head) >= at+ipv6HeaderSize:
		segment = parseIPv6(&f, head[at:], length-at)
	}
	parseTransport(&f, segment)
	return f
}

// SkipTags returns what a frame carries inside its VLAN tags, and where that starts.
func SkipTags(frame []byte) (etherType uint16, at int) {
	const oldQinQ = 0x9100
	for at = 2 * len(MAC{}); at+2 <= len(frame); at += 4 {
		if etherType = word(frame, at); etherType != EtherVLAN && etherType != EtherQinQ && etherType != oldQinQ {
			return etherType, at + 2
		}
	}
	return 0, len(frame)
}

// ExtensionLength returns the length of an IPv6 extension header from its second
// byte, or 0 if the protocol is not one.
func ExtensionLength(protocol, field uint8) int {
	switch protocol {
	case HopByHop, Routing, DestinationOptions:
		return (int(field) + 1) * 8
	case FragmentHeader:
		return 8
	case Authentication:
		return (int(field) + 2) * 4
	}
	return 0
}

func word(b []byte, at int) uint16 { return binary.BigEndian.Uint16(b[at:]) }

func from(b []byte, at int) []byte { return b[min(at, len(b)):] }

// unpadded notes an IP packet's length, and cuts off what Ethernet added to it.
func unpadded(f *policy.Flow, packet []byte, length int) []byte {
	f.Length = uint16(min(length, policy.FieldLength.Highest()))
	return packet[:min(length, len(packet))]
}

// parseIPv4 and parseIPv6 return the transport's bytes, of which a later
// fragment has none. A packet that was merged beyond 64 KiB claims no length.

func parseIPv4(f *policy.Flow, packet []byte, length int) []byte {
	const moreFragments, offset = 0x2000, 0x1fff
	f.Source, f.Destination = netip.AddrFrom4([4]byte(packet[12:])), netip.AddrFrom4([4]byte(packet[16:]))
	f.TTL, f.Protocol, f.Fragment = packet[8], int(packet[9]), word(packet, 6)&(moreFragments|offset) != 0
	if claimed := int(word(packet, 2)); claimed != 0 {
		length = claimed
	}
	segment := from(unpadded(f, packet, length), int(packet[0]&0xf)*4)
	if word(packet, 6)&offset != 0 {
		return nil
	}
	return segment
}

func parseIPv6(f *policy.Flow, packet []byte, length int) []byte {
	const moreFragments, offset, shortestExtension = 1, 0xfff8, 8
	f.Source, f.Destination = netip.AddrFrom16([16]byte(packet[8:])), netip.AddrFrom16([16]byte(packet[24:]))
	f.TTL, f.Protocol = packet[7], int(packet[6])
	if claimed := int(word(packet, 4)); claimed != 0 {
		length = ipv6HeaderSize + claimed
	}
	rest := from(unpadded(f, packet, length), ipv6HeaderSize)
	for len(rest) >= shortestExtension {
		size, isFragment := ExtensionLength(uint8(f.Protocol), rest[1]), f.Protocol == FragmentHeader
		if size == 0 {
			break
		}
		f.Protocol = int(rest[0])
		f.Fragment = f.Fragment || isFragment && word(rest, 2)&(moreFragments|offset) != 0
		if isFragment && word(rest, 2)&offset != 0 {
			return nil
		}
		rest = from(rest, size)
	}
	return rest
}

func parseTransport(f *policy.Flow, segment []byte) {
	const ports, udpHeader, tcpHeader, flagsAt = 4, 8, 20, 13
	if len(segment) < ports {
		return
	}
	f.Headless = false
	switch f.Protocol {
	case ProtocolICMP, ProtocolICMPv6:
		f.ICMPType = segment[0]
	case ProtocolUDP:
		f.SourcePort, f.Port, f.Payload = word(segment, 0), word(segment, 2), from(segment, udpHeader)
	case ProtocolTCP:
		// The program, too, takes a segment that ends before its flags for a SYN.
		f.SourcePort, f.Port, f.TCPFlags = word(segment, 0), word(segment, 2), SYN
		if len(segment) > flagsAt {
			f.TCPFlags, f.Payload = segment[flagsAt], from(segment, max(int(segment[flagsAt-1]>>4)*4, tcpHeader))
		}
	}
}
