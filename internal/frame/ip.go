package frame

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// IPv6 extension headers.
const (
	HopByHop           = 0
	Routing            = 43
	FragmentHeader     = 44 // added last for a Fragment, unless Extensions places it
	Authentication     = 51
	DestinationOptions = 60
)

const (
	defaultHopLimit = 64
	ipv4HeaderSize  = 20
	ipv6HeaderSize  = 40
)

func appendIPv4(b []byte, p Packet) []byte {
	const moreFragments = 0x2000
	padding := -len(p.Options) & 3
	words := (ipv4HeaderSize + len(p.Options) + padding) / 4
	fragment := uint16(p.Fragment.Offset / 8)
	if p.Fragment.More {
		fragment |= moreFragments
	}
	source, destination := p.Source.As4(), p.Destination.As4()
	b = append(b, 4<<4|byte(words), 0)
	b = appendWords(b, 0, p.Fragment.ID, fragment)
	b = append(b, cmp.Or(p.HopLimit, defaultHopLimit), p.Protocol, 0, 0)
	b = append(append(b, source[:]...), destination[:]...)
	return appendZeros(append(b, p.Options...), padding)
}

func finishIPv4(packet []byte) {
	binary.BigEndian.PutUint16(packet[2:], uint16(len(packet)))
	binary.BigEndian.PutUint16(packet[10:], checksum(sum(packet[:packet[0]&0xf*4])))
}

func appendIPv6(b []byte, p Packet) []byte {
	extensions := p.Extensions
	if p.Fragment != (Fragment{}) && !slices.Contains(extensions, FragmentHeader) {
		extensions = append(slices.Clip(extensions), FragmentHeader)
	}
	source, destination := p.Source.As16(), p.Destination.As16()
	next := len(b) + 6 // where the header before names the one after
	b = append(b, 6<<4, 0, 0, 0, 0, 0, 0, cmp.Or(p.HopLimit, defaultHopLimit))
	b = append(append(b, source[:]...), destination[:]...)
	for _, extension := range extensions {
		b[next], next = extension, len(b)
		b = appendExtension(b, extension, p.Fragment)
	}
	b[next] = p.Protocol
	return b
}

func appendExtension(b []byte, extension uint8, fragment Fragment) []byte {
	switch extension {
	case FragmentHeader:
		position := uint16(fragment.Offset)
		if fragment.More {
			position |= 1
		}
		return appendWords(b, 0, position, 0, fragment.ID)
	case Authentication: // alone in counting its length in 4-byte words, less two
		return appendZeros(append(b, 0, 2), 14)
	case HopByHop, DestinationOptions: // filled by one PadN option
		return append(b, 0, 0, 1, 4, 0, 0, 0, 0)
	default:
		return appendZeros(b, 8)
	}
}

func finishIPv6(packet []byte) {
	binary.BigEndian.PutUint16(packet[4:], uint16(len(packet)-ipv6HeaderSize))
}
