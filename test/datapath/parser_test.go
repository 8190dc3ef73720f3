package datapath

import (
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/maps"
)

// sorting shows what the parser saw by the rule that a packet matches.
const sorting = `
rules:
  - {name: syn, syn: true, ports: [443]}
  - {name: web, protocol: tcp, ports: [443]}
  - {name: dns, protocol: udp, ports: [53]}
  - {name: ntp, source_ports: [123]}
  - {name: icmp, protocol: icmp}
  - {name: udp, protocol: udp}
  - {name: ours, from: [198.51.100.7, "2001:db8:7:7::7"], to: [192.0.2.1, "2001:db8::1"]}`

// Offsets in an untagged frame.
const (
	networkAt    = 14
	ipv4LengthAt = networkAt + 2
	ipv6LengthAt = networkAt + 4
	extensionAt  = networkAt + 40
)

// fragmentsForgotten is when a later fragment no longer follows its first.
const fragmentsForgotten = 2001 * time.Millisecond

type parserCase struct {
	name  string
	frame []byte
	want  string // the rule, or the reason if it meets none
}

func tagged(p frame.Packet, tags int) []byte {
	p.VLANs = slices.Repeat([]uint16{100}, tags)
	return p.Bytes()
}

func extended(p frame.Packet, headers ...uint8) []byte {
	p.Extensions = headers
	return p.Bytes()
}

func fragment(p frame.Packet, offset int) []byte {
	p.Fragment = frame.Fragment{ID: 1, Offset: offset, More: true}
	p.Payload = slices.Repeat([]byte{0, 53}, 8) // what a careless parser would take for ports
	return p.Bytes()
}

func patched(data []byte, at int, value uint16) []byte {
	binary.BigEndian.PutUint16(data[at:], value)
	return data
}

// behindLongHeaders puts a packet's ports beyond the first buffer of its frame.
func behindLongHeaders(p frame.Packet) []byte {
	const headers, longest = 3, 2048
	data := extended(p, slices.Repeat([]uint8{frame.DestinationOptions}, headers)...)
	for i := range headers {
		at := extensionAt + i*longest
		data[at+1] = longest/8 - 1
		data = slices.Insert(data, at+8, make([]byte, longest-8)...)
	}
	return patched(data, ipv6LengthAt, uint16(len(data)-extensionAt))
}

func parserCases() []parserCase {
	dns4, dns6 := udp(client4, 53), udp(client6, 53)
	options := func(p *frame.Packet) { p.Options = slices.Repeat([]byte{1}, 40) }
	const more = frame.DestinationOptions
	return []parserCase{
		{"IPv4", dns4.Bytes(), "dns"},
		{"IPv6", dns6.Bytes(), "dns"},
		{"padded to the Ethernet minimum", append(dns4.Bytes(), make([]byte, 18)...), "dns"},
		{"source port", with(udp(client4, 9), func(p *frame.Packet) { p.SourcePort = 123 }).Bytes(), "ntp"},
		{"SYN", tcp(client4, 443, frame.SYN).Bytes(), "syn"},
		{"SYN with other flags", tcp(client6, 443, frame.SYN|frame.PSH|0xc0).Bytes(), "syn"},
		{"SYN-ACK", tcp(client4, 443, frame.SYN|frame.ACK).Bytes(), "web"},
		{"ACK", tcp(client6, 443, frame.ACK).Bytes(), "web"},
		{"ping", icmp(client4, 8, 0).Bytes(), "icmp"},
		{"ping over IPv6", icmp(client6, 128, 0).Bytes(), "icmp"},
		{"GRE", with(dns4, func(p *frame.Packet) { p.Protocol = 47 }).Bytes(), "ours"},
		{"no next header", with(dns6, func(p *frame.Packet) { p.Protocol = 59 }).Bytes(), "ours"},

		{"ARP", frame.Raw(frame.EtherARP, make([]byte, 46)), "not-ip"},
		{"LLDP", frame.Raw(0x88cc, make([]byte, 46)), "not-ip"},
		{"LACP", frame.Raw(0x8809, make([]byte, 110)), "not-ip"},
		{"tagged ARP", frame.Raw(frame.EtherVLAN, []byte{0, 1, 8, 6, 0, 0}), "not-ip"},

		{"one tag", tagged(dns4, 1), "dns"},
		{"two tags", tagged(tcp(client6, 443, frame.SYN), 2), "syn"},
		{"four tags", tagged(dns6, 4), "dns"},
		{"five tags", tagged(dns4, 5), "malformed"},

		{"options", with(dns4, options).Bytes(), "dns"},
		{"options before a SYN", with(tcp(client4, 443, frame.SYN), options).Bytes(), "syn"},
		{"every extension header", extended(dns6, frame.HopByHop, more, frame.Routing, frame.FragmentHeader, frame.Authentication), "dns"},
		{"eight extension headers", extended(dns6, slices.Repeat([]uint8{more}, 8)...), "dns"},
		{"nine extension headers", extended(dns6, slices.Repeat([]uint8{more}, 9)...), "malformed"},
		{"extension header past the end", patched(extended(dns6, more), extensionAt, frame.ProtocolUDP<<8|9), "malformed"},

		{"first fragment", fragment(dns4, 0), "dns"},
		{"first IPv6 fragment", fragment(dns6, 0), "dns"},
		{"later fragment", fragment(dns4, 8), "udp"},
		{"later IPv6 fragment", fragment(dns6, 1232), "udp"},
		{"later TCP fragment", fragment(tcp(client4, 443, frame.SYN), 1480), "ours"},
		{"first fragment short of its ports", patched(fragment(dns4, 0), ipv4LengthAt, 22), "malformed"},
		{"first IPv6 fragment short of its ports", patched(fragment(dns6, 0), ipv6LengthAt, 8), "malformed"},
		{"SYN cut before its flags", patched(fragment(tcp(client4, 443, frame.SYN), 0), ipv4LengthAt, 28), "syn"},

		{"jumbo", ofLength(dns4, 9014).Bytes(), "dns"},
		{"IPv6 jumbo, in several buffers", ofLength(dns6, 9014).Bytes(), "dns"},
		{"ports in a later buffer", behindLongHeaders(tcp(client6, 443, frame.ACK)), "web"},

		{"no IP header", frame.Raw(frame.EtherIPv4, nil), "malformed"},
		{"half an IPv6 header", dns6.Bytes()[:34], "malformed"},
		{"wrong version", patched(dns4.Bytes(), networkAt, 0x6500), "malformed"},
		{"wrong IPv6 version", patched(dns6.Bytes(), networkAt, 0x4000), "malformed"},
		{"header length too small", patched(dns4.Bytes(), networkAt, 0x4400), "malformed"},
		{"header longer than the packet", patched(dns4.Bytes(), networkAt, 0x4f00), "malformed"},
		{"length beyond the frame", patched(dns4.Bytes(), ipv4LengthAt, 29), "malformed"},
		{"IPv6 length beyond the frame", patched(dns6.Bytes(), ipv6LengthAt, 9), "malformed"},
	}
}

func TestParser(t *testing.T) {
	b := newBox(t)
	b.start(sorting)
	for _, c := range parserCases() {
		b.wait(fragmentsForgotten)
		v := b.run(c.frame, len(c.frame))
		got := v.Rule
		if v.Reason != maps.Within {
			got = string(v.Reason)
		}
		if got != c.want || v.Drop != (c.want == "malformed") {
			t.Errorf("%s: %+v, want %s", c.name, v, c.want)
		}
	}
}

func TestNoDisguiseEscapesItsSourcesBucket(t *testing.T) {
	b := newBox(t)
	b.start(limited("{rate: 1/day}"))
	b.send(udp(client4, 53))
	b.send(udp(client6, 53))
	for _, c := range parserCases() {
		if v := b.run(c.frame, len(c.frame)); !v.Drop && c.want != "not-ip" {
			t.Errorf("%s: %+v", c.name, v)
		}
	}
}

// Packets from a wire carry no trial, so the program measures them itself.
func TestWholeFrameIsChargedAndCounted(t *testing.T) {
	host := newLive(t, limited("{rate: 90000B/day}"))
	for i, length := range []int{60, 125, 1500, 9000} {
		for _, source := range []int{4 * i, 4*i + 3} {
			data := ofLength(udp(nth(clients, source), 53), length).Bytes()
			before := host.counters().Rules[0].Passed
			host.repeat(data, 1600)
			after, want := host.counters().Rules[0].Passed, uint64(90000/len(data))
			if after.Packets-before.Packets != want || after.Bytes-before.Bytes != want*uint64(len(data)) {
				t.Errorf("frames of %d bytes took the count from %+v to %+v, want %d more packets", len(data), before, after, want)
			}
		}
	}
}
