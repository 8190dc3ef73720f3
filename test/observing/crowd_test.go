package observing

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
)

// This file makes traffic, and knows nothing of how signatures are found.

// dice makes the packets of one script.
type dice struct{ *rand.Rand }

func (d dice) between(low, high int) int { return low + d.IntN(high-low+1) }

func (d dice) bytes(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(d.Uint32())
	}
	return b
}

// address returns a random one of 11.0.0.0/8 and its like or, one time in five, of 3fff::/16.
func (d dice) address(first byte) netip.Addr {
	if d.IntN(5) == 0 {
		return netip.AddrFrom16([16]byte(append([]byte{0x3f, 0xff, first}, d.bytes(13)...)))
	}
	return d.address4(first)
}

func (d dice) address4(first byte) netip.Addr {
	return netip.AddrFrom4([4]byte(append([]byte{first}, d.bytes(3)...)))
}

// datagram is what a player sends: one of a few headers, and then anything.
func (d dice) datagram(source netip.Addr) frame.Packet {
	return frame.Packet{
		Source: source, Protocol: frame.ProtocolUDP, SourcePort: uint16(d.between(1024, 65535)), Port: 7777,
		HopLimit: uint8(64<<(d.IntN(5)/3) - d.between(3, 14) - d.IntN(12)),
		Payload:  append([]byte{0x47, byte(d.IntN(3))}, d.bytes(d.between(10, 70)+d.IntN(2)*d.IntN(900))...),
	}
}

// syn has the length of one of a few systems' options.
func (d dice) syn(source netip.Addr) frame.Packet {
	p := d.datagram(source)
	p.Protocol, p.Port, p.Flags, p.Seq = frame.ProtocolTCP, 443, frame.SYN, d.Uint32()
	p.Payload = make([]byte, []int{20, 20, 20, 20, 12, 12, 24, 4}[d.IntN(8)])
	return p
}

// A sender returns the packets that one source sends at once.
type sender func(dice) []frame.Packet

func one(p frame.Packet) []frame.Packet { return []frame.Packet{p} }

func (d dice) visitor(first byte) frame.Packet {
	if d.IntN(4) == 0 {
		return d.syn(d.address(first))
	}
	return d.datagram(d.address(first))
}

func visitors(d dice) []frame.Packet   { return one(d.visitor(11)) }
func lookAlikes(d dice) []frame.Packet { return one(d.visitor(10)) }
func players(d dice) []frame.Packet    { return one(d.datagram(d.address(11))) }
func browsers(d dice) []frame.Packet   { return one(d.syn(d.address(11))) }

// greeters are players whose first packets are all alike.
func greeters(d dice) []frame.Packet {
	hello := d.datagram(d.address(11))
	hello.Payload = []byte("\xff\xff\xff\xffconnect v7")
	return one(hello)
}

func oneLength(length int) sender {
	return func(d dice) []frame.Packet {
		p := d.datagram(d.address4(10))
		p.Payload = append(p.Payload[:2], d.bytes(length-30)...)
		return one(p)
	}
}

func oneTTL(d dice) []frame.Packet {
	p := d.datagram(d.address(10))
	p.HopLimit = 243
	return one(p)
}

func onePrefix(d dice) []frame.Packet {
	p := d.datagram(d.address(10))
	copy(p.Payload, "\x1b[2J\xff")
	return one(p)
}

// reflected is answers from three services to any port, most of them in fragments.
func reflected(d dice) (packets []frame.Packet) {
	p := d.datagram(netip.AddrFrom4([4]byte{10, 9, byte(d.IntN(20)), byte(d.IntN(256))}))
	p.SourcePort, p.Port = []uint16{53, 123, 389}[d.IntN(3)], uint16(d.between(1024, 65535))
	if d.IntN(4) == 0 {
		return one(p)
	}
	for i, id := 0, uint16(d.Uint32()); i < 3; i++ {
		p.Fragment, p.Payload = frame.Fragment{ID: id, Offset: 1200 * i, More: i < 2}, d.bytes([]int{1192, 1200, d.between(8, 900)}[i])
		packets = append(packets, p)
	}
	return packets
}

func oddFlags(d dice) []frame.Packet {
	p := d.syn(d.address(10))
	p.Flags |= []uint8{frame.FIN, frame.RST | frame.PSH}[d.IntN(2)]
	return one(p)
}

func large(d dice) []frame.Packet {
	p := d.datagram(d.address4(10))
	p.Payload = d.bytes(d.between(1200, 1400))
	return one(p)
}

func pings(d dice) []frame.Packet {
	p := d.datagram(d.address4(10))
	p.Protocol, p.Type = frame.ProtocolICMP, 8
	return one(p)
}

func bots(d dice) []frame.Packet {
	bot := dice{rand.New(rand.NewPCG(d.Uint64N(2000), 0))}
	p := d.datagram(bot.address(10))
	own := bot.datagram(p.Source)
	p.HopLimit, p.SourcePort = own.HopLimit, own.SourcePort
	copy(p.Payload[2:], "BOT!")
	return one(p)
}

// stream is a sender at work for a time.
type stream struct {
	sender
	rate     int // packets a second
	from, to time.Duration
}

// event is a packet in a script.
type event struct {
	frame.Packet
	at time.Duration
}

// isReal reports whether a real client sent it.
func (e *event) isReal() bool {
	b := e.Source.AsSlice()
	return e.Source.Is4() && b[0] == 11 || bytes.HasPrefix(b, []byte{0x3f, 0xff, 11})
}

// script returns the packets of streams in the order of their times, which are random.
func script(seed uint64, streams ...stream) (events []event) {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	for _, s := range streams {
		for at := s.from; at < s.to; {
			packets := s.sender(d)
			for _, p := range packets {
				events = append(events, event{p, at})
			}
			at += time.Duration(d.ExpFloat64() * float64(len(packets)) * float64(time.Second) / float64(s.rate))
		}
	}
	return inOrder(events)
}

func inOrder(events []event) []event {
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	return events
}
