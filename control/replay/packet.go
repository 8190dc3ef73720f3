package replay

import (
	"net/netip"
	"time"

	"github.com/gopacket/gopacket/layers"
)

// frameHead is how much of a frame the program is shown: enough for the longest
// headers that it accepts.
const frameHead = 17 << 10

// packet is a captured packet as an Ethernet interface would have received it.
type packet struct {
	number uint64
	time   time.Time
	length int
	frame  []byte     // the first bytes, with zeros where the capture kept none
	source netip.Addr // invalid unless it is an IP packet
	// lostPorts says that the capture cut the packet off ahead of its ports.
	lostPorts bool
}

// inspect finds the source of a frame of which only the first kept bytes are
// real. It reports false if the capture cut that off.
func (p *packet) inspect(kept int) bool {
	etherType, ip := p.skipTags()
	var sourceEnd, transport int
	switch {
	case etherType == layers.EthernetTypeIPv4 && len(p.frame) >= ip+20:
		sourceEnd, transport = ip+16, ip+int(p.frame[ip]&0xf)*4
		p.source = netip.AddrFrom4([4]byte(p.frame[ip+12:]))
	case etherType == layers.EthernetTypeIPv6 && len(p.frame) >= ip+40:
		sourceEnd, transport = ip+24, p.closeExtensions(ip, kept)
		p.source = netip.AddrFrom16([16]byte(p.frame[ip+8:]))
	default:
		return kept == len(p.frame) || kept > ethernetHeader && kept >= ip
	}
	p.lostPorts = kept < min(transport+4, len(p.frame))
	return kept >= sourceEnd
}

// skipTags returns what the frame carries inside its VLAN tags, and where.
func (p *packet) skipTags() (layers.EthernetType, int) {
	for at := addressBytes; at+2 <= len(p.frame); at += 4 {
		switch etherType := etherTypeAt(at)(p.frame); etherType {
		case layers.EthernetTypeDot1Q, layers.EthernetTypeQinQ, 0x9100:
		default:
			return etherType, at + 2
		}
	}
	return layers.EthernetTypeLLC, len(p.frame)
}

// closeExtensions returns where the IPv6 extension headers end, and ends them
// where the capture does. Zeros there would read as a chain of hop-by-hop
// headers, and so make a sound packet malformed.
func (p *packet) closeExtensions(ip, kept int) int {
	next, at := layers.IPProtocol(p.frame[ip+6]), ip+40
	for at+2 <= len(p.frame) {
		length := extensionLength(next, int(p.frame[at+1]))
		if length == 0 {
			break
		}
		if at >= kept {
			p.frame[at] = byte(layers.IPProtocolNoNextHeader)
		}
		next, at = layers.IPProtocol(p.frame[at]), at+length
	}
	return at
}

// extensionLength returns 0 for a protocol that is not an extension header.
func extensionLength(protocol layers.IPProtocol, lengthField int) int {
	switch protocol {
	case layers.IPProtocolIPv6HopByHop, layers.IPProtocolIPv6Routing, layers.IPProtocolIPv6Destination:
		return (lengthField + 1) * 8
	case layers.IPProtocolIPv6Fragment:
		return 8
	case layers.IPProtocolAH:
		return (lengthField + 2) * 4
	}
	return 0
}
