package policy

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A payload condition reads at most MaxPayloadBytes among the first PayloadReach.
const (
	MaxPayloadBytes = 16
	PayloadReach    = 64
)

// Payload matches bytes after the TCP or UDP header. A packet that ends before
// the last of them does not match.
type Payload struct {
	Offset int    `json:"offset"`
	Value  []byte `json:"value"` // already masked
	Mask   []byte `json:"mask"`  // as long as Value
}

// NewPayload returns the condition for these bytes. A nil mask keeps every bit.
func NewPayload(offset int, value, mask []byte) *Payload {
	if mask == nil {
		mask = bytes.Repeat([]byte{0xff}, len(value))
	}
	p := &Payload{Offset: offset, Value: slices.Clone(value), Mask: slices.Clone(mask)}
	for i := range min(len(value), len(mask)) {
		p.Value[i] &= mask[i]
	}
	return p
}

// matches reports whether a packet's payload has the bytes.
func (p *Payload) matches(payload []byte) bool {
	if len(payload) < p.Offset+len(p.Value) {
		return false
	}
	for i, want := range p.Value {
		if payload[p.Offset+i]&p.Mask[i] != want {
			return false
		}
	}
	return true
}

// covers reports whether p matches every payload that inner does. Nil is no condition.
func (p *Payload) covers(inner *Payload) bool {
	if p == nil || inner == nil {
		return p == nil
	}
	masks := append(make([]byte, inner.Offset), inner.Mask...)
	looksAtNoMore := NewPayload(p.Offset, p.Mask, p.Mask).matches(masks)
	return looksAtNoMore && p.matches(append(make([]byte, inner.Offset), inner.Value...))
}

func (p *Payload) isMasked() bool { return bytes.Count(p.Mask, []byte{0xff}) != len(p.Mask) }

// String prints the condition as its flag has it.
func (p *Payload) String() string {
	return when(p.Offset != 0, strconv.Itoa(p.Offset)+":") + hex.EncodeToString(p.Value) +
		when(p.isMasked(), "/"+hex.EncodeToString(p.Mask))
}

var payloadSection = section{"under \"payload:\"", "{offset: 0, hex: ffffffff54}", []string{"offset", "hex", "mask"}}

// payloadTest is the test of a Payload.
type payloadTest struct{ payload **Payload }

func (t payloadTest) isSet() bool      { return *t.payload != nil }
func (t payloadTest) argument() string { return (*t.payload).String() }

func (t payloadTest) describe(words string) string { return fmt.Sprintf(words, t.argument()) }

func (t payloadTest) unshare() {
	if p := *t.payload; p != nil {
		*t.payload = NewPayload(p.Offset, p.Value, p.Mask)
	}
}

func (t payloadTest) text() string {
	p := *t.payload
	return fmt.Sprintf(`{offset: %d, hex: "%x"%s}`, p.Offset, p.Value, when(p.isMasked(), fmt.Sprintf(`, mask: "%x"`, p.Mask)))
}

func (t payloadTest) decode(*decoder) field {
	return func(key string, n *node) error {
		if t.isSet() {
			return fmt.Errorf("%s is given twice, and a rule has one: join the two with a mask", key)
		}
		if n.kind == scalar {
			n = payloadKeys(n)
		}
		var offset int
		var wanted, mask []byte
		err := payloadSection.decode(n, map[string]field{
			"offset": value(&offset, parseOffset), "hex": value(&wanted, parseHex), "mask": value(&mask, parseHex),
		})
		*t.payload = NewPayload(offset, wanted, mask)
		return err
	}
}

// payloadKeys turns a flag's text into the map that a file has. The text is
// [OFFSET:]HEX[/MASK], or keys and values such as "offset=4,hex=ff".
func payloadKeys(n *node) *node {
	keys := &node{kind: mapping, line: n.line}
	add := func(key, text string) {
		keys.items = append(keys.items, &node{kind: scalar, line: n.line, key: strings.TrimSpace(key), text: strings.Trim(text, ` "'`)})
	}
	if strings.Contains(fold(n.text), "hex") {
		for pair := range strings.SplitSeq(strings.Trim(n.text, "{ }"), ",") {
			key, text, _ := strings.Cut(strings.Replace(pair, "=", ":", 1), ":")
			add(key, text)
		}
		return keys
	}
	rest, mask, masked := strings.Cut(n.text, "/")
	if strings.Count(rest, ":") == 1 {
		var offset string
		offset, rest, _ = strings.Cut(rest, ":")
		add("offset", offset)
	}
	if add("hex", rest); masked {
		add("mask", mask)
	}
	return keys
}

func parseOffset(text string) (int, error) {
	offset, err := strconv.Atoi(text)
	if err != nil || offset < 0 || offset >= PayloadReach {
		return 0, Invalidf("%s is not a number from 0 to %d: write how many bytes to skip", quote(text), PayloadReach-1)
	}
	return offset, nil
}

var hexSeparators = strings.NewReplacer("0x", "", `\x`, "", " ", "", ":", "")

func parseHex(text string) ([]byte, error) {
	decoded, err := hex.DecodeString(hexSeparators.Replace(strings.ToLower(text)))
	if err != nil || len(decoded) == 0 {
		return nil, Invalidf("%s is not bytes in hex: write two digits for each, like ffffffff54", quote(text))
	}
	return decoded, nil
}

func (t payloadTest) check(key string) error {
	switch p := *t.payload; {
	case len(p.Value) == 0:
		return keyErrorf(key, "payload has no hex: write it like %s", payloadSection.example)
	case len(p.Value) > MaxPayloadBytes:
		return keyErrorf(key, "payload of %d bytes is too long: keep at most %d", len(p.Value), MaxPayloadBytes)
	case len(p.Mask) != len(p.Value):
		return keyErrorf(key, "payload has %d bytes of hex and %d of mask: make them equally long", len(p.Value), len(p.Mask))
	case p.Offset < 0 || p.Offset > PayloadReach-len(p.Value):
		return keyErrorf(key, "payload of %d bytes at offset %d ends beyond the first %d: match earlier or fewer bytes",
			len(p.Value), p.Offset, PayloadReach)
	case !p.covers(p):
		return keyErrorf(key, "payload has bits outside its mask: apply the policy again")
	}
	return nil
}
