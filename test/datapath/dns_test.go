package datapath

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// message is a query as the library builds it.
func message(t testing.TB, name string, kind dnsmessage.Type, edns bool) []byte {
	m := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: 0x1234, RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name + "."), Type: kind, Class: dnsmessage.ClassINET}},
	}
	if edns {
		opt := dnsmessage.Resource{Body: &dnsmessage.OPTResource{Options: []dnsmessage.Option{{Code: 10, Data: []byte("a cookie")}}}}
		testbed.Check(t, opt.Header.SetEDNS0(4096, 0, true))
		m.Additionals = append(m.Additionals, opt)
	}
	packed, err := m.Pack()
	testbed.Check(t, err)
	return packed
}

func carrying(source netip.Addr, payload []byte) frame.Packet {
	p := udp(source, dns.Port)
	p.Payload = payload
	return p
}

func (b *box) query(source netip.Addr, name string) frame.Packet {
	return carrying(source, message(b.t, name, dnsmessage.TypeA, false))
}

// nameRule is a rule, and the model of its conditions.
type nameRule struct {
	names []string
	types []dnsmessage.Type
	extra string // a condition that every packet here meets
}

func nameRulesText(rules []nameRule) string {
	text := "rules:\n"
	for i, r := range rules {
		text += fmt.Sprintf("  - name: r%d\n    action: drop\n    %s\n", i, r.extra)
		if r.names != nil {
			text += fmt.Sprintf("    dns_name: [%s]\n", strings.Join(r.names, ", "))
		}
		for i, kind := range r.types {
			text += map[bool]string{true: "    dns_type:\n"}[i == 0] + fmt.Sprintf("      - %d\n", kind)
		}
	}
	return text
}

// libraryQuestion is the library's reading. It cannot tell where a name has a dot inside a label.
func libraryQuestion(payload []byte) (q dnsmessage.Question, sound, canTell bool) {
	var parser dnsmessage.Parser
	header, err := parser.Start(payload)
	if err != nil || header.Response || header.OpCode != 0 || be16(payload[4:]) != 1 {
		return q, false, true
	}
	if q, err = parser.Question(); err != nil {
		return q, false, !strings.Contains(err.Error(), "invalid dns name")
	}
	// It follows pointers, so a name with one is not as it would pack it.
	plain, err := (&dnsmessage.Message{Questions: []dnsmessage.Question{q}}).Pack()
	return q, err == nil && bytes.HasPrefix(payload[12:], plain[12:]), true
}

func asciiLower(text string) string {
	lower := []byte(text)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] = c | 0x20
		}
	}
	return string(lower)
}

func (r nameRule) matches(q dnsmessage.Question) bool {
	isUnder := func(name string) bool {
		return name == "." || strings.HasSuffix("."+asciiLower(q.Name.String()), "."+asciiLower(name)+".")
	}
	return (r.names == nil || slices.ContainsFunc(r.names, isUnder)) && (r.types == nil || slices.Contains(r.types, q.Type))
}

// checkQuery holds the program and the policy's own matching to the library, and returns the rule that matched.
func (b *box) checkQuery(rules []nameRule, p *policy.Policy, packet frame.Packet, padding []byte) string {
	b.t.Helper()
	data := append(packet.Bytes(), padding...)
	got, want := b.run(data, len(data)).Rule, ""
	q, sound, canTell := libraryQuestion(packet.Payload)
	if i := slices.IndexFunc(rules, func(r nameRule) bool { return r.matches(q) }); sound && i >= 0 {
		want = fmt.Sprint("r", i)
	}
	modelled, err := p.Match(frame.Parse(data, len(data)))
	testbed.Check(b.t, err)
	if modelled == nil {
		modelled = &policy.Rule{}
	}
	if canTell && got != want || got != modelled.Name {
		b.t.Fatalf("%x matches %q in the program, %q in the policy and %q by the library, under\n%s", data, got, modelled.Name, want, nameRulesText(rules))
	}
	return got
}

var (
	someLabels = []string{"a", "com", "example", "examples", "example-15-chars"[:15], "sixteen-chars-16", "az", "x_1", strings.Repeat("m", 63), strings.Repeat("m", 62) + "n"}
	someTypes  = []dnsmessage.Type{0, 1, 16, 28, 255, 256, 65535}
)

func randomName(random *rand.Rand, most int) string {
	name := pick(random, someLabels...)
	for range random.IntN(most) {
		name = longer(pick(random, someLabels...), name)
	}
	return name
}

// longer adds a label if the name has room for it.
func longer(label, name string) string {
	if len(label)+1+len(name) > 253 {
		return name
	}
	return label + "." + name
}

func randomNameRules(random *rand.Rand) (rules []nameRule) {
	for range pick(random, 3, 10, 200) {
		r := nameRule{extra: pick(random, "", "", "ports: [53]", "ttl: [1-255]")}
		if random.IntN(3) == 0 {
			r.types = []dnsmessage.Type{pick(random, someTypes...)}
		}
		for r.names == nil && (r.types == nil || random.IntN(20) > 0) || random.IntN(3) == 0 {
			r.names = append(r.names, longer(pick(random, someLabels...), randomName(random, 3)))
		}
		rules = append(rules, r)
	}
	return append(rules, nameRule{names: []string{pick(random, ".", "com")}})
}

func randomQuery(t testing.TB, random *rand.Rand, rules []nameRule) []byte {
	name := randomName(random, 3)
	if names := pick(random, rules[:len(rules)-1]...).names; names != nil && random.IntN(4) > 0 {
		name = pick(random, names...)
	}
	for range pick(random, 0, 0, 1, 2, 130) {
		name = longer(pick(random, "w", "w", "ww", "@[`{\xc1"), name)
	}
	cased := []byte(name)
	for i, c := range cased {
		if 'a' <= c && c <= 'z' && random.IntN(2) == 0 {
			cased[i] -= 0x20
		}
	}
	return message(t, string(cased), pick(random, someTypes...), random.IntN(2) == 0)
}

// spoil returns a payload that is often no sound query, and the bytes that were cut off it.
func spoil(random *rand.Rand, payload []byte) (_, cut []byte) {
	switch at := random.IntN(len(payload)); random.IntN(12) {
	case 0:
		return payload[:at], payload[at:]
	case 1:
		payload[at] ^= 1 << random.IntN(8)
	case 2:
		payload[2+at%4] ^= 1 << random.IntN(8)
	case 3: // a pointer to an empty name in the header
		end := dns.QuestionEnd(payload) - 5
		return slices.Concat(payload[:end], []byte{0xc0, 4}, payload[end+1:]), nil
	case 4: // perhaps beyond 255 bytes
		return slices.Concat(payload[:12], []byte("\x01w"), payload[12:]), nil
	}
	return payload, nil
}

func TestDNSConditionsAgreeWithALibrary(t *testing.T) {
	b, matched := newBox(t), map[string]bool{}
	for seed := range sized(12, 2) {
		random := seeded(seed)
		rules := randomNameRules(random)
		p := testbed.Policy(t, nameRulesText(rules))
		b.startWith(p)
		for range sized(1500, 300) {
			payload, cut := spoil(random, randomQuery(t, random, rules))
			packet := carrying(pick(random, client4, client6), payload)
			packet.VLANs = []uint16{1, 2, 3}[:random.IntN(4)]
			if random.IntN(8) == 0 {
				packet.Options, packet.Extensions = []byte{1, 1, 1, 1}, []uint8{frame.DestinationOptions}
			}
			matched[b.checkQuery(rules, p, packet, cut)] = true
		}
	}
	if !matched[""] || len(matched) < sized(100, 4) {
		t.Errorf("only %d different rules matched", len(matched))
	}
}

func FuzzDNSConditions(f *testing.F) {
	rules := []nameRule{
		{names: []string{"www.example.com"}, types: []dnsmessage.Type{255}}, {names: []string{"example.com", someLabels[8] + ".a"}},
		{types: []dnsmessage.Type{16}}, {names: []string{"com"}, extra: "ttl: [1-255]"}, {names: []string{"."}},
	}
	b, p, random := openBox(f), testbed.Policy(f, nameRulesText(rules)), seeded(1)
	b.startWith(p)
	for range 20 {
		f.Add(randomQuery(f, random, rules), random.IntN(2) == 0, uint8(random.IntN(4)))
	}
	f.Fuzz(func(t *testing.T, payload []byte, ipv6 bool, tags uint8) {
		packet := carrying(map[bool]netip.Addr{false: client4, true: client6}[ipv6], payload[:min(len(payload), 1400)])
		b.t, packet.VLANs = t, []uint16{1, 2, 3}[:tags%4]
		b.checkQuery(rules, p, packet, nil)
	})
}

func TestAHundredThousandNames(t *testing.T) {
	b, p := newBox(t), testbed.Policy(t, "rules: [{name: listed, dns_name: a, action: drop}]")
	count := sized(100_000, 2000)
	names := make([]dns.Name, count)
	for i := range names {
		names[i], _ = dns.ParseName(fmt.Sprintf("zone-%d.test", 2*i))
	}
	p.Rules[0].DNSNames = policy.NamesOf(names...)
	b.startWith(p)
	for i := 0; i < 2*count; i += 7 {
		if v := b.send(b.query(client4, fmt.Sprintf("www.zone-%d.test", i))); v.Drop != (i%2 == 0) {
			t.Fatalf("zone %d: %+v", i, v)
		}
	}
}

func TestOnlyWhatTheServerWouldReadIsAQuery(t *testing.T) {
	b := newBox(t)
	b.start("rules: [{name: zone, dns_name: example.com, action: drop}]")
	query := b.query(client4, "example.com")
	b.expect(with(query, func(p *frame.Packet) { p.Port = 5353 }), maps.Action)
	b.expect(with(query, func(p *frame.Packet) { p.Fragment.More, p.Length = true, 14+20+80 }), maps.Action)
	b.expect(with(query, func(p *frame.Packet) { p.Protocol = frame.ProtocolTCP }), maps.Within)
	for _, wrong := range []int{-1, +1} {
		data := query.Bytes()
		binary.BigEndian.PutUint16(data[14+20+4:], uint16(8+len(query.Payload)+wrong))
		if v := b.run(data, len(data)); v.Drop {
			t.Errorf("with a UDP length that is off by %d: %+v", wrong, v)
		}
	}
}

func TestLimitPerDomain(t *testing.T) {
	b := newBox(t)
	for _, algorithm := range []string{"token-bucket", "fixed-window", "sliding-window"} {
		b.start(limited("{per: domain, rate: 1/day, algorithm: " + algorithm + "}"))
		b.expect(b.query(client4, "a.example.com"), maps.Within)
		for _, name := range []string{"example.com", "b.EXAMPLE.com", strings.Repeat("x.", 121) + "example.com"} {
			b.expect(b.query(client6, name), maps.Domain)
		}
		b.expect(b.query(client4, "example.org"), maps.Within)
		b.expect(b.query(client4, "com"), maps.Within)
		b.expect(b.query(client6, "com"), maps.Domain)
		b.expect(udp(client4, 53), maps.Within)
		b.expect(udp(client6, 53), maps.Domain)
		b.expectPassed(tcp(client4, 53, frame.SYN), 5, 5)
	}
	b.start(limited("{per: domain, labels: 6, rate: 1/day}"))
	b.expect(b.query(client4, "x.a.2.3.4.co.uk"), maps.Within)
	b.expect(b.query(client4, "x.b.2.3.4.co.uk"), maps.Within)
	b.expect(b.query(client4, "y.a.2.3.4.co.uk"), maps.Domain)
}

const truncating = "rules: [{name: dns, ports: [53], truncate: true, limits: [{per: rule, rate: 1/day}]}]"

// checkTruncated reads an answer as the query's sender would.
func checkTruncated(t testing.TB, query frame.Packet, answer []byte) {
	t.Helper()
	sent := query.Bytes()
	_, at := frame.SkipTags(sent)
	f := frame.Parse(answer, len(answer))
	if len(answer) != len(sent) || !bytes.Equal(answer[:at], slices.Concat(sent[6:12], sent[:6], sent[12:at])) ||
		f.Source != query.Destination || f.Destination != query.Source || f.SourcePort != query.Port || f.Port != query.SourcePort {
		t.Fatalf("the answer to %x is %x, want as long a frame with the same tags, sent back", sent, answer)
	}
	size := 8 + len(f.Payload)
	header := answer[at:][:int(f.Length)-size]
	datagram := append(slices.Clone(answer[at+len(header):][:size]), 0)[:(size+1)/2*2]
	if be16(datagram[4:]) != size || query.Source.Is4() && !checksumHolds(header) ||
		!checksumHolds(f.Source.AsSlice(), f.Destination.AsSlice(), []byte{0, frame.ProtocolUDP}, datagram[4:6], datagram) {
		t.Fatalf("%x has a wrong length or checksum", answer)
	}
	var asked, got dnsmessage.Message
	testbed.Check(t, asked.Unpack(query.Payload))
	testbed.Check(t, got.Unpack(f.Payload))
	want := dnsmessage.Header{ID: asked.ID, Response: true, Authoritative: true, Truncated: true, RecursionDesired: true}
	if got.Header != want || !slices.Equal(got.Questions, asked.Questions) || len(got.Answers)+len(got.Authorities) > 0 ||
		len(got.Additionals) != len(asked.Additionals) || len(got.Additionals) > 0 && !got.Additionals[0].Header.DNSSECAllowed() {
		t.Fatalf("the answer to %+v is %+v", asked, got)
	}
}

func TestTruncatedAnswerIsSound(t *testing.T) {
	b, random := newBox(t), seeded(1)
	b.start(truncating)
	b.send(udp(client4, 53))
	for n := range sized(2000, 200) {
		query := carrying(nth(clients, n<<8|n%4), randomQuery(t, random, make([]nameRule, 2)))
		query.SourceMAC, query.DestinationMAC, query.VLANs = frame.MAC{2, 1}, frame.MAC{2, 2}, []uint16{1, 2, 3}[:random.IntN(4)]
		checkTruncated(t, query, b.expect(query, maps.Truncated).Answer)
	}
}

func TestWhatIsNotTruncated(t *testing.T) {
	b := newBox(t)
	b.start(truncating)
	b.expect(b.query(client4, "example.com"), maps.Within)
	for _, edit := range []func(*frame.Packet){
		func(p *frame.Packet) { p.Payload[2] |= 0x80 },   // a response
		func(p *frame.Packet) { p.Payload[2] |= 4 << 3 }, // a NOTIFY
		func(p *frame.Packet) { p.Payload = p.Payload[:20] },
		func(p *frame.Packet) { p.Fragment.More = true },
		func(p *frame.Packet) { p.SourcePort = 0 },
		func(p *frame.Packet) { p.Source = address("224.0.0.251") },
		func(p *frame.Packet) { p.DestinationMAC = frame.MAC{1} },
	} {
		if v := b.expect(with(b.query(client4, "example.com"), edit), maps.Rule); v.Answer != nil {
			t.Errorf("it was answered with %x", v.Answer)
		}
	}
	b.start(strings.Replace(truncating, "per: rule", "per: source", 1))
	b.send(udp(client4, 53))
	b.expect(b.query(client4, "example.com"), maps.Source)

	b.start("mode: observe\n" + truncating)
	b.expectPassed(b.query(client4, "example.com"), 3, 3)
}

func TestTruncationAndCookiesShareAVictimsBudget(t *testing.T) {
	b := newBox(t)
	b.start(truncating)
	b.send(udp(client4, 53))
	answers := map[maps.Reason]int{}
	for n := range 250 {
		victim := ipv4(203<<24 | 113<<8 | uint32(n+1))
		answers[b.send(b.query(victim, "example.com")).Reason]++
		answers[b.send(tcp(victim, 53, frame.SYN)).Reason]++
	}
	if answers[maps.Truncated] != 100 || answers[maps.Cookie] != 100 {
		t.Errorf("one /24 got %v, want 200 answers in all", answers)
	}
}

// The clients send just as the bots do, so only their TCP tells them apart.
func TestAClientThatCameOverTCPNeedsItNoMore(t *testing.T) {
	const bots, people, rate = 2000, 40, 4000
	b, random := newBox(t), seeded(1)
	b.start("capacity: [{rate: 1000/s}]\nrules: [{name: udp, protocol: udp, ports: [53], truncate: true}, {name: tcp, ports: [53]}]")
	b.play(3*time.Second, from(20, 200, 53))
	var ofBots, afterTCP outcome
	hasConnected := map[int]bool{}
	for range sized(4, 2) * rate {
		b.wait(time.Second / rate)
		n := random.IntN(bots + people)
		source := nth(flooders, n<<8)
		switch v := b.send(b.query(source, "example.com")); {
		case hasConnected[n]:
			afterTCP.count(!v.Drop)
		case n >= people:
			ofBots.count(!v.Drop)
		case v.Reason == maps.Truncated:
			hasConnected[n] = !b.send(tcp(source, 53, frame.SYN)).Drop && !b.send(tcp(source, 53, frame.ACK)).Drop
		}
	}
	if len(hasConnected) < people/2 || afterTCP.passed < afterTCP.sent*95/100 || ofBots.passed > ofBots.sent/2 {
		t.Errorf("%d clients connected, and then had %+v; the bots had %+v", len(hasConnected), afterTCP, ofBots)
	}
}
