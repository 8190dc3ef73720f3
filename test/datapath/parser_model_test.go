package datapath

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

func be16(data []byte) int { return int(binary.BigEndian.Uint16(data)) }

// read is the model of the parser. Its reason is empty for a sound IP packet.
func read(data []byte) (f facts, reason maps.Reason) {
	f.length = len(data)
	data = data[12:]
	for tags := 0; len(data) >= 2; tags++ {
		switch be16(data) {
		case frame.EtherIPv4:
			return f.readIPv4(data[2:])
		case frame.EtherIPv6:
			return f.readIPv6(data[2:])
		case frame.EtherVLAN, frame.EtherQinQ, 0x9100:
			if tags == 4 {
				return f, maps.Malformed
			}
			data = data[min(4, len(data)):]
		default:
			return f, maps.NotIP
		}
	}
	return f, maps.NotIP
}

func (f facts) readIPv4(data []byte) (facts, maps.Reason) {
	if len(data) < 20 {
		return f, maps.Malformed
	}
	f.from, f.to, f.protocol = netip.AddrFrom4([4]byte(data[12:])), netip.AddrFrom4([4]byte(data[16:])), int(data[9])
	header, total := int(data[0]&0xf)*4, be16(data[2:])
	if total == 0 { // as in a merged packet of more than 64 KiB
		total = len(data)
	}
	if data[0]>>4 != 4 || header < 20 || total < header || total > len(data) {
		return f, maps.Malformed
	}
	if f.ipLength, f.ttl = total, data[8]; be16(data[6:])&0x1fff != 0 {
		return f, ""
	}
	return f.readTransport(data[header:total])
}

func (f facts) readIPv6(data []byte) (facts, maps.Reason) {
	if len(data) < 40 {
		return f, maps.Malformed
	}
	f.from, f.to, f.protocol = netip.AddrFrom16([16]byte(data[8:])), netip.AddrFrom16([16]byte(data[24:])), int(data[6])
	size := be16(data[4:])
	if data[0]>>4 != 6 || 40+size > len(data) {
		return f, maps.Malformed
	}
	f.ipLength, f.ttl = 40+size, data[7]
	if data = data[40:]; size != 0 {
		data = data[:size]
	}
	extensions := []int{frame.HopByHop, frame.Routing, frame.FragmentHeader, frame.Authentication, frame.DestinationOptions}
	for count := 0; slices.Contains(extensions, f.protocol); count++ {
		if count == 8 || len(data) < 8 {
			return f, maps.Malformed
		}
		kind, length := f.protocol, (int(data[1])+1)*8
		f.protocol = int(data[0])
		switch kind {
		case frame.Authentication:
			length = (int(data[1]) + 2) * 4
		case frame.FragmentHeader:
			if length = 8; be16(data[2:])>>3 != 0 {
				return f, ""
			}
		}
		if length > len(data) {
			return f, maps.Malformed
		}
		data = data[length:]
	}
	return f.readTransport(data)
}

func (f facts) readTransport(data []byte) (facts, maps.Reason) {
	if len(data) > 0 && (f.protocol == frame.ProtocolICMP && f.from.Is4() || f.protocol == frame.ProtocolICMPv6 && f.from.Is6()) {
		f.icmpType = uint16(data[0])
	}
	if f.protocol != frame.ProtocolTCP && f.protocol != frame.ProtocolUDP {
		return f, ""
	}
	if len(data) < 4 {
		return f, maps.Malformed
	}
	f.hasPorts, f.sourcePort, f.port = true, uint16(be16(data)), uint16(be16(data[2:]))
	// A segment that hides its flags may be a SYN.
	f.syn = f.protocol == frame.ProtocolTCP && (len(data) < 14 || data[13]&(frame.SYN|frame.ACK) == frame.SYN)
	if f.protocol == frame.ProtocolUDP && len(data) > 8 {
		f.firstByte = data[8]
		if q, sound := dns.Parse(data[8:]); sound {
			f.question = &q
		}
	} else if f.protocol == frame.ProtocolTCP && len(data) >= 14 {
		f.seq, f.ack = binary.BigEndian.Uint32(data[4:]), binary.BigEndian.Uint32(data[8:])
		f.tcpFlags, f.firstByte = data[13]&0x3f, data[12]^data[13]&0x3f
	}
	return f, ""
}

// couldBeControl leaves the finer points to the table of control traffic.
func (f facts) couldBeControl() bool {
	return slices.Contains([]int{frame.ProtocolICMP, frame.ProtocolICMPv6, igmp, 88, ospf, 103, vrrp}, f.protocol) ||
		f.protocol == frame.ProtocolUDP && slices.Contains([]uint16{67, 68, 546, 547}, f.port)
}

func (b *box) compareParsers(t *testing.T, m *model, data []byte) {
	b.wait(fragmentsForgotten)
	f, want := read(data)
	var rule string
	if want == "" {
		want, rule = maps.Within, m.match(f).Name
	}
	got := b.run(data, len(data))
	if got.Reason == maps.Control && want == maps.Within && f.couldBeControl() {
		return
	}
	if got.Reason != want || got.Rule != rule || got.Drop != want.Drops() {
		t.Fatalf("frame %x\nreads as %+v\ngot %+v, want %s in rule %q", data, f, got, want, rule)
	}
}

func FuzzPacketParser(f *testing.F) {
	b, p := openBox(f), testbed.Policy(f, sorting)
	b.startWith(p)
	m := newModel(f, p)
	for _, c := range parserCases() {
		f.Add(c.frame)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if len(data) >= networkAt && len(data) <= 16<<10 {
			b.t = t
			b.compareParsers(t, m, data)
			b.t = f
		}
	})
}

func TestParserAgreesWithItsModelOnDamagedFrames(t *testing.T) {
	b, p := newBox(t), testbed.Policy(t, sorting)
	b.startWith(p)
	m, cases, random := newModel(t, p), parserCases(), rand.New(rand.NewPCG(5, 6))
	telling := []byte{0, 1, 2, 4, 6, 8, 17, 20, 43, 44, 51, 60, 0x45, 0x46, 0x60, 0x81, 0x86, 0xdd, 0xff}
	for range sized(100_000, 4000) {
		data := slices.Clone(pick(random, cases...).frame)
		for range random.IntN(4) {
			data[12+random.IntN(min(len(data)-12, 80))] = pick(random, pick(random, telling...), byte(random.Uint32()))
		}
		switch random.IntN(4) {
		case 0:
			data = data[:networkAt+random.IntN(len(data)-networkAt+1)]
		case 1:
			data = append(data, make([]byte, random.IntN(40))...)
		}
		b.compareParsers(t, m, data)
	}
}
