package replay

import (
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/policy"
)

// frameHead is how much of a frame the program is shown: enough for the longest
// headers that it accepts.
const frameHead = 17 << 10

// packet is a captured packet as an Ethernet interface would have received it.
type packet struct {
	number uint64
	time   time.Time
	length int
	frame  []byte // the first bytes, with zeros where the capture kept none
	kept   int    // how many of them are real
	flow   policy.Flow
	// lostPorts says that the capture cut the packet off ahead of its ports.
	lostPorts bool
}

// inspect reads the frame's fields. It reports false if the capture cut off its source.
func (p *packet) inspect() bool {
	etherType, ip := frame.SkipTags(p.frame)
	var header, sourceEnd, transport int
	switch {
	case etherType == frame.EtherIPv4 && len(p.frame) >= ip+20:
		header, sourceEnd, transport = ip+20, ip+16, ip+int(p.frame[ip]&0xf)*4
	case etherType == frame.EtherIPv6 && len(p.frame) >= ip+40:
		header, sourceEnd, transport = ip+40, ip+24, p.closeExtensions(ip)
	default:
		return p.kept == len(p.frame) || p.kept > ethernetHeader && p.kept >= ip
	}
	p.flow = frame.Parse(p.frame[:max(p.kept, header)], p.length)
	p.lostPorts = p.kept < min(transport+4, len(p.frame))
	return p.kept >= sourceEnd
}

// closeExtensions returns where the IPv6 extension headers end, and ends them
// where the capture does. Zeros there would read as a chain of hop-by-hop
// headers, and so make a sound packet malformed.
func (p *packet) closeExtensions(ip int) int {
	next, at := p.frame[ip+6], ip+40
	for at+2 <= len(p.frame) {
		length := frame.ExtensionLength(next, p.frame[at+1])
		if length == 0 {
			break
		}
		if at >= p.kept {
			p.frame[at] = byte(layers.IPProtocolNoNextHeader)
		}
		next, at = p.frame[at], at+length
	}
	return at
}
