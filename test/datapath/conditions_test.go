package datapath

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/maps"
)

// specimen is a packet as its sender meant it. The model of conditions reads
// this, and shares no code with the policy package or the program.
type specimen struct {
	frame.Packet
	tcpOptions int    // bytes, a multiple of 4
	padding    []byte // of Ethernet, after the IP packet
}

func (s *specimen) bytes() []byte {
	p := s.Packet
	if !s.has(frame.ProtocolTCP) {
		return append(p.Bytes(), s.padding...)
	}
	const nop, dataOffsetFromEnd = 1, 8
	p.Payload = append(slices.Repeat([]byte{nop}, s.tcpOptions), p.Payload...)
	data := p.Bytes()
	data[len(data)-len(p.Payload)-dataOffsetFromEnd] += byte(s.tcpOptions / 4 << 4)
	return append(data, s.padding...)
}

// has reports whether the packet carries the header of one of the protocols.
func (s *specimen) has(protocols ...uint8) bool {
	return s.Fragment.Offset == 0 && slices.Contains(protocols, s.Protocol)
}

func (s *specimen) ipLength() int { return len(s.bytes()) - len(s.padding) - 14 - 4*len(s.VLANs) }

// term is a condition as a file has it, and what it means.
type term struct {
	text  string
	holds func(*specimen) bool
}

type specimens struct{ *rand.Rand }

func anyOf[T any](g specimens, choices ...T) T { return choices[g.IntN(len(choices))] }

// Values come from small sets, so that rules and packets meet often.
var (
	specimenFlags = map[uint8]string{0: "none", 2: "syn", 3: "syn+fin", 4: "rst", 16: "ack", 18: "syn+ack", 24: "psh+ack", 41: "fin+psh+urg"}
	flagChoices   = []uint8{0, 2, 3, 4, 16, 18, 24, 41}
	namedTypes    = map[string][2]uint8{"echo-request": {8, 128}, "echo-reply": {0, 129}, "parameter-problem": {12, 4}, "8": {8, 8}, "129": {129, 129}}
)

func (g specimens) payload(length int) []byte {
	payload := make([]byte, length)
	for i := range payload {
		if payload[i] = byte(i) * 37; g.IntN(24) == 0 {
			payload[i] ^= anyOf[byte](g, 0x01, 0x80)
		}
	}
	return payload
}

func (g specimens) specimen(id int) *specimen {
	source := anyOf(g, client4, client6)
	s := &specimen{Packet: anyOf(g,
		udp(source, anyOf[uint16](g, 53, 4000)),
		tcp(source, anyOf[uint16](g, 53, 4000), anyOf(g, flagChoices...)|anyOf[uint8](g, 0, 0, 0x40, 0xc0)),
		icmp(source, anyOf[uint8](g, 0, 4, 8, 12, 128, 129), 0),
		with(udp(source, 0), func(p *frame.Packet) { p.Protocol = 47 }),
	)}
	s.HopLimit = anyOf[uint8](g, 1, 63, 64, 65, 255)
	s.VLANs = []uint16{10, 20, 30}[:anyOf(g, 0, 0, 1, 2, 3)]
	s.Options = slices.Repeat([]byte{1}, anyOf(g, 0, 0, 4, 40))
	s.Extensions = anyOf(g, nil, nil, []uint8{frame.HopByHop}, []uint8{frame.DestinationOptions, frame.Routing, frame.Authentication})
	s.Fragment = anyOf(g, frame.Fragment{}, frame.Fragment{}, frame.Fragment{ID: uint16(id), More: true}, frame.Fragment{ID: uint16(id), Offset: 1480})
	s.tcpOptions = anyOf(g, 0, 12, 40)
	// The padding goes on as the payload would have, so a program that reads it finds a match.
	whole, length := g.payload(1400), anyOf(g, g.IntN(8), g.IntN(70), 64, 1300)
	s.Payload, s.padding = whole[:length], whole[length:length+anyOf(g, 0, 18, 70)]
	return s
}

func (g specimens) term(key string) term {
	const tcp, udp = frame.ProtocolTCP, frame.ProtocolUDP
	switch wanted := g.IntN(2) == 0; key {
	case "length":
		low := 28 + g.IntN(120)
		high := low + anyOf(g, 0, 3, 20, 2000)
		return term{fmt.Sprintf("[%d-%d]", low, high), func(s *specimen) bool { return low <= s.ipLength() && s.ipLength() <= high }}
	case "ttl":
		low, other := anyOf[uint8](g, 0, 63, 64, 254), anyOf[uint8](g, 1, 65, 200)
		return term{fmt.Sprintf("[%d-%d, %d]", low, low+1, other), func(s *specimen) bool { return s.HopLimit-low <= 1 || s.HopLimit == other }}
	case "fragment":
		return term{fmt.Sprint(wanted), func(s *specimen) bool { return (s.Fragment.More || s.Fragment.Offset > 0) == wanted }}
	case "syn":
		return term{fmt.Sprint(wanted), func(s *specimen) bool { return s.has(tcp) && (s.Flags&18 == 2) == wanted }}
	case "tcp_flags":
		sets := slices.Compact([]uint8{anyOf(g, flagChoices...), anyOf(g, flagChoices...)})
		text := strings.Join(slices.Compact([]string{specimenFlags[sets[0]], specimenFlags[sets[len(sets)-1]]}), ", ")
		return term{"[" + text + "]", func(s *specimen) bool { return s.has(tcp) && slices.Contains(sets, s.Flags&63) }}
	case "icmp_types":
		name := anyOf(g, "echo-request", "echo-reply", "parameter-problem", "8", "129")
		return term{name, func(s *specimen) bool {
			return s.has(frame.ProtocolICMP) && s.Type == namedTypes[name][0] || s.has(frame.ProtocolICMPv6) && s.Type == namedTypes[name][1]
		}}
	case "ports":
		return term{"53", func(s *specimen) bool { return s.has(tcp, udp) && s.Port == 53 }}
	default:
		return g.payloadTerm()
	}
}

func (g specimens) payloadTerm() term {
	length := anyOf(g, 1, 3, 8, 9, 16)
	offset := anyOf(g, 0, 1, g.IntN(65-length), 64-length)
	value, mask := g.payload(offset + length)[offset:], make([]byte, length)
	for i := range mask {
		mask[i] = anyOf[byte](g, 0xff, 0xff, 0xf0, 0x0f, 0)
	}
	return term{fmt.Sprintf(`{offset: %d, hex: "%x", mask: "%x"}`, offset, value, mask), func(s *specimen) bool {
		ok := s.has(frame.ProtocolTCP, frame.ProtocolUDP) && len(s.Payload) >= offset+length
		for i := 0; ok && i < length; i++ {
			ok = (s.Payload[offset+i]^value[i])&mask[i] == 0
		}
		return ok
	}}
}

// Each rule has the round's condition and, but for the last, one more that it can stand beside.
func (g specimens) rules(key string, count int) (text string, rules [][]term) {
	text = "rules:\n"
	for i := range count {
		keys := []string{key}
		if other := anyOf(g, "length", "ttl", "fragment", "ports", "payload"); i < count-1 && other != key &&
			(key != "icmp_types" || other != "ports" && other != "payload") {
			keys = append(keys, other)
		}
		var terms []term
		text += fmt.Sprintf("- name: r%d\n  action: drop\n", i)
		for _, key := range keys {
			terms = append(terms, g.term(key))
			text += fmt.Sprintf("  %s: %s\n", key, terms[len(terms)-1].text)
		}
		rules = append(rules, terms)
	}
	return text, rules
}

func TestConditionsAgreeWithAModel(t *testing.T) {
	b := newBox(t)
	for seed, key := range []string{"length", "ttl", "tcp_flags", "syn", "icmp_types", "fragment", "payload", "payload", "length"} {
		g := specimens{rand.New(rand.NewPCG(uint64(seed), 14))}
		text, rules := g.rules(key, []int{5, 5, 5, 3, 5, 3, 5, 70, 200}[seed])
		b.start(text)
		outcomes := map[string]bool{}
		for id := range sized(1500, 200) {
			s, want := g.specimen(id+1), ""
			fails := func(c term) bool { return !c.holds(s) }
			if i := slices.IndexFunc(rules, func(terms []term) bool { return !slices.ContainsFunc(terms, fails) }); i >= 0 {
				want = fmt.Sprintf("r%d", i)
			}
			b.wait(time.Second) // or later fragments would use up their allowance
			if v := b.run(s.bytes(), len(s.bytes())); v.Rule != want || v.Drop != (want != "") {
				t.Fatalf("got %+v, want rule %q for\n%+v\n%x\nunder\n%s", v, want, *s, s.bytes(), text)
			}
			outcomes[want] = true
		}
		if len(outcomes) < 3 {
			t.Errorf("%s: the packets met only %v", key, outcomes)
		}
	}
}

func TestPaddingIsNotPayload(t *testing.T) {
	b := newBox(t)
	b.start("rules: [{name: zeros, payload: {offset: 2, hex: '0000'}, action: drop}, {name: padded, length: 46, action: drop}]")
	for _, p := range []frame.Packet{udp(client4, 53), tcp(client4, 53, frame.ACK), udp(client6, 53)} {
		for length, want := range map[int]string{0: "", 3: "", 4: "zeros"} {
			p.Payload = make([]byte, length)
			data := p.Bytes()
			data = append(data, make([]byte, max(60-len(data), 4))...)
			if v := b.run(data, len(data)); v.Rule != want {
				t.Errorf("%d bytes of payload in %x: got %+v, want rule %q", length, data, v, want)
			}
		}
	}
}

func TestARuleEndsByItself(t *testing.T) {
	b := newBox(t)
	b.start("rules: []")
	until := b.now.Add(time.Minute).Format(time.RFC3339)
	b.apply("rules: [{name: brief, ports: 53, action: drop, until: " + until + "}, {name: dns, ports: 53}, {name: last, action: drop}]")
	b.wait(time.Minute - 100*time.Millisecond)
	b.expect(udp(client4, 53), maps.Action)
	b.wait(200 * time.Millisecond)
	if v := b.expect(udp(client6, 53), maps.Within); v.Rule != "dns" {
		t.Errorf("after its end, got %+v", v)
	}
}
