package frame_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/xdplimit/xdplimit/internal/frame"
)

var (
	from4, to4 = netip.MustParseAddr("198.51.100.7"), netip.MustParseAddr("192.0.2.1")
	from6, to6 = netip.MustParseAddr("2001:db8:7::7"), netip.MustParseAddr("2001:db8::1")
)

func with(p frame.Packet, edit func(*frame.Packet)) frame.Packet {
	edit(&p)
	return p
}

func TestFramesDecode(t *testing.T) {
	udp4, udp6 := frame.UDP(from4, to4, 4000), frame.UDP(from6, to6, 4000)
	for _, test := range []struct {
		packet frame.Packet
		layers string
		length int
	}{
		{udp4, "[Ethernet IPv4 UDP]", 42},
		{udp6, "[Ethernet IPv6 UDP]", 62},
		{frame.TCP(from4, to4, 4000, frame.SYN), "[Ethernet IPv4 TCP]", 54},
		{frame.TCP(from6, to6, 4000, frame.ACK), "[Ethernet IPv6 TCP]", 74},
		{frame.ICMP(from4, to4, 3, 4), "[Ethernet IPv4 ICMPv4]", 42},
		{frame.ICMP(from6, to6, 128, 0), "[Ethernet IPv6 ICMPv6 ICMPv6Echo]", 62},
		{with(udp4, func(p *frame.Packet) { p.Payload, p.Length = []byte("odd"), 9001 }), "[Ethernet IPv4 UDP Payload]", 9001},
		{with(udp4, func(p *frame.Packet) { p.VLANs = []uint16{10, 20} }), "[Ethernet Dot1Q Dot1Q IPv4 UDP]", 50},
		{with(udp4, func(p *frame.Packet) { p.Options = []byte{1} }), "[Ethernet IPv4 UDP]", 46},
		{with(udp4, func(p *frame.Packet) { p.Fragment.Offset, p.Length = 1480, 60 }), "[Ethernet IPv4 Fragment]", 60},
		{with(udp6, func(p *frame.Packet) { p.Fragment.More = true }), "[Ethernet IPv6 IPv6Fragment Fragment]", 70},
		{
			with(udp6, func(p *frame.Packet) { p.Extensions = []uint8{frame.DestinationOptions, frame.Authentication} }),
			"[Ethernet IPv6 IPv6Destination IPSecAH UDP]", 86,
		},
	} {
		data := test.packet.Bytes()
		decoded := gopacket.NewPacket(data, layers.LayerTypeEthernet, gopacket.Default)
		var found []gopacket.LayerType
		for _, layer := range decoded.Layers() {
			found = append(found, layer.LayerType())
			if checked, ok := layer.(interface {
				SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
			}); ok {
				_ = checked.SetNetworkLayerForChecksum(decoded.NetworkLayer())
			}
		}
		if fmt.Sprint(found) != test.layers || len(data) != test.length || decoded.Metadata().Truncated {
			t.Errorf("got %v in %d bytes, want %s in %d", found, len(data), test.layers, test.length)
		}
		if err, wrong := decoded.VerifyChecksums(); err != nil || len(wrong) > 0 {
			t.Errorf("%s: wrong checksums %v, error %v", test.layers, wrong, err)
		}
	}
}

func TestAppendReusesItsBuffer(t *testing.T) {
	packet := with(frame.UDP(from6, to6, 53), func(p *frame.Packet) { p.Length = 200 })
	buffer := bytes.Repeat([]byte{0xff}, 300)
	if allocations := testing.AllocsPerRun(10, func() { buffer = packet.Append(buffer[:7]) }); allocations > 0 {
		t.Errorf("%v allocations a frame", allocations)
	}
	if !bytes.Equal(buffer[7:], packet.Bytes()) {
		t.Error("the frame depends on what was in the buffer")
	}
}
