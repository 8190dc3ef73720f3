package replay

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

var (
	noon    = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	client4 = netip.MustParseAddr("198.51.100.7")
	server4 = netip.MustParseAddr("192.0.2.1")
	client6 = netip.MustParseAddr("2001:db8:7::7")
	server6 = netip.MustParseAddr("2001:db8:1::1")
)

// udp returns a record of a datagram to port 53, some time after noon.
func udp(source netip.Addr, after time.Duration) record {
	destination := server4
	if source.Is6() {
		destination = server6
	}
	packet := frame.UDP(source, destination, 53)
	packet.Length = 100
	return whole(packet.Bytes(), after)
}

func whole(data []byte, after time.Duration) record {
	info := gopacket.CaptureInfo{Timestamp: noon.Add(after), CaptureLength: len(data), Length: len(data)}
	return record{info, layers.LinkTypeEthernet, data}
}

func (r record) snapped(length int) record {
	r.data = r.data[:min(length, len(r.data))]
	r.CaptureLength = len(r.data)
	return r
}

// on swaps the Ethernet header for that of another link.
func (r record) on(link layers.LinkType, header []byte) record {
	r.link, r.data = link, slices.Concat(header, r.data[ethernetHeader:])
	r.CaptureLength, r.Length = len(r.data), len(r.data)
	return r
}

func pcap(t testing.TB, records ...record) []byte {
	t.Helper()
	var file bytes.Buffer
	w := pcapgo.NewWriterNanos(&file)
	link := layers.LinkTypeEthernet
	if len(records) > 0 {
		link = records[0].link
	}
	testbed.Check(t, w.WriteFileHeader(65535, link))
	for _, r := range records {
		testbed.Check(t, w.WritePacket(r.CaptureInfo, r.data))
	}
	return file.Bytes()
}

// pcapng gives each kind of link an interface of its own.
func pcapng(t testing.TB, records ...record) []byte {
	t.Helper()
	var file bytes.Buffer
	w, err := pcapgo.NewNgWriter(&file, layers.LinkTypeEthernet)
	testbed.Check(t, err)
	interfaces := map[layers.LinkType]int{layers.LinkTypeEthernet: 0}
	for _, r := range records {
		if _, known := interfaces[r.link]; !known {
			interfaces[r.link], err = w.AddInterface(pcapgo.NgInterface{LinkType: r.link})
			testbed.Check(t, err)
		}
		r.InterfaceIndex = interfaces[r.link]
		testbed.Check(t, w.WritePacket(r.CaptureInfo, r.data))
	}
	testbed.Check(t, w.Flush())
	return file.Bytes()
}

func block(order binary.AppendByteOrder, kind uint32, body ...[]byte) []byte {
	joined := slices.Concat(body...)
	length := order.AppendUint32(nil, uint32(blockFraming+len(joined)))
	return slices.Concat(order.AppendUint32(nil, kind), length, joined, length)
}

func gzipped(t testing.TB, plain []byte) []byte {
	t.Helper()
	var file bytes.Buffer
	w := gzip.NewWriter(&file)
	_, err := w.Write(plain)
	testbed.Check(t, err)
	testbed.Check(t, w.Close())
	return file.Bytes()
}

// patched returns a file with a 32-bit field changed. A negative offset counts from the end.
func patched(file []byte, offset int, value uint32) []byte {
	file = slices.Clone(file)
	binary.LittleEndian.PutUint32(file[(offset+len(file))%len(file):], value)
	return file
}
