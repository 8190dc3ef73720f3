package frame_test

import (
	"net/netip"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/policy"
)

func parseCases() map[*frame.Packet]policy.Flow {
	a4, a6, body := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1"), []byte("abc")
	return map[*frame.Packet]policy.Flow{
		{Source: a4, Protocol: 17, SourcePort: 1, Port: 2, Payload: body, VLANs: []uint16{5, 6}, Options: []byte{1}}: {
			Length: 35, SourcePort: 1, Port: 2, Payload: body,
		},
		{Source: a6, Protocol: 6, Port: 2, Flags: frame.RST, Payload: body, Extensions: []uint8{0, 51}}: {
			Length: 87, Port: 2, TCPFlags: frame.RST, Payload: body,
		},
		{Source: a4, Protocol: 17, Port: 2, Fragment: frame.Fragment{More: true}}:                 {Length: 28, Port: 2, Fragment: true},
		{Source: a4, Protocol: 17, Fragment: frame.Fragment{Offset: 8}, Payload: make([]byte, 9)}: {Length: 29, Fragment: true, Headless: true},
		{Source: a6, Protocol: 17, Fragment: frame.Fragment{Offset: 8}, Payload: make([]byte, 9)}: {Length: 57, Fragment: true, Headless: true},
		{Source: a6, Protocol: 58, Type: 128}:                                                     {Length: 48, ICMPType: 128},
	}
}

func TestParseReadsWhatWasBuiltAndNoPadding(t *testing.T) {
	for p, want := range parseCases() {
		p.Destination = p.Source.Next()
		want.Source, want.Destination, want.Protocol, want.TTL = p.Source, p.Destination, int(p.Protocol), 64
		padded := append(p.Bytes(), 9, 9, 9)
		if diff := cmp.Diff(want, frame.Parse(padded, len(padded)), cmpopts.EquateComparable(netip.Addr{}), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("%+v: %s", p, diff)
		}
	}
}

// FuzzParse checks that cutting a frame short can lose a fact, but never changes one.
func FuzzParse(f *testing.F) {
	for p := range parseCases() {
		p.Destination = p.Source
		f.Add(p.Bytes())
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		whole := frame.Parse(data, len(data))
		for cut := range min(len(data), 200) {
			part := frame.Parse(data[:cut], len(data))
			if part.Source.IsValid() && (part.Source != whole.Source || part.Length != whole.Length) || part.Port != 0 && part.Port != whole.Port {
				t.Fatalf("%d bytes give %+v, and all give %+v", cut, part, whole)
			}
		}
	})
}
