package replay

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/gopacket/gopacket/layers"

	"github.com/xdplimit/xdplimit/internal/frame"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func readAll(capture io.Reader) (packets []packet, err error) {
	r, err := newReader(capture)
	for err == nil {
		var p packet
		if p, err = r.next(); err == nil {
			p.frame = slices.Clone(p.frame)
			packets = append(packets, p)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return packets, err
}

func expectPackets(t *testing.T, capture io.Reader, want ...record) {
	t.Helper()
	got, err := readAll(capture)
	testbed.Check(t, err)
	if len(got) != len(want) {
		t.Fatalf("read %d packets, want %d", len(got), len(want))
	}
	for i, p := range got {
		if !bytes.Equal(p.frame, want[i].data) || p.length != want[i].Length || !p.time.Equal(want[i].Timestamp) {
			t.Errorf("packet %d is %x (%d bytes) at %v, want %x at %v", i+1, p.frame, p.length, p.time, want[i].data, want[i].Timestamp)
		}
	}
}

func TestEveryLinkBecomesTheSameEthernetFrame(t *testing.T) {
	v4, v6 := udp(client4, 1), udp(client6, 2)
	cooked1 := func(r record) record {
		return r.on(layers.LinkTypeLinuxSLL, slices.Concat(make([]byte, 14), r.data[12:14]))
	}
	cooked2 := func(r record) record {
		return r.on(layers.LinkTypeLinuxSLL2, slices.Concat(r.data[12:14], make([]byte, 18)))
	}
	var mixed, wantMixed []record
	for name, test := range map[string][2]record{
		"ethernet":       {v4, v4},
		"cooked IPv4":    {cooked1(v4), v4},
		"cooked IPv6":    {cooked1(v6), v6},
		"cooked v2 IPv4": {cooked2(v4), v4},
		"cooked v2 IPv6": {cooked2(v6), v6},
		"raw IPv4":       {v4.on(layers.LinkTypeRaw, nil), v4},
		"raw IPv6":       {v6.on(layers.LinkTypeRaw, nil), v6},
		"IPv4 only":      {v4.on(layers.LinkTypeIPv4, nil), v4},
		"IPv6 only":      {v6.on(layers.LinkTypeIPv6, nil), v6},
		"loopback":       {v4.on(layers.LinkTypeNull, []byte{2, 0, 0, 0}), v4},
		"macOS loopback": {v6.on(layers.LinkTypeNull, []byte{30, 0, 0, 0}), v6},
		"OpenBSD loop":   {v6.on(layers.LinkTypeLoop, []byte{0, 0, 0, 24}), v6},
	} {
		t.Run(name, func(t *testing.T) { expectPackets(t, bytes.NewReader(pcap(t, test[0])), test[1]) })
		mixed, wantMixed = append(mixed, test[0]), append(wantMixed, test[1])
	}
	expectPackets(t, bytes.NewReader(pcapng(t, mixed...)), wantMixed...)
}

func TestEveryKindOfFileGivesTheSamePackets(t *testing.T) {
	first, second := udp(client4, 0), udp(client6, time.Second+time.Nanosecond)
	names := block(binary.LittleEndian, 4, make([]byte, 4))
	for name, file := range map[string][]byte{
		"pcap":           pcap(t, first, second),
		"pcapng":         pcapng(t, first, second),
		"pcap.gz":        gzipped(t, pcap(t, first, second)),
		"pcapng.gz":      gzipped(t, pcapng(t, first, second)),
		"two sections":   slices.Concat(pcapng(t, first), names, pcapng(t, second), names),
		"two byte order": slices.Concat(bigEndianPcapng(first), pcapng(t, second)),
	} {
		t.Run(name, func(t *testing.T) { expectPackets(t, iotest.OneByteReader(bytes.NewReader(file)), first, second) })
	}
	expectPackets(t, bytes.NewReader(pcap(t)))
	expectPackets(t, bytes.NewReader(pcapng(t)))
}

func bigEndianPcapng(r record) []byte {
	order := binary.BigEndian
	length := order.AppendUint32(nil, uint32(r.Length))
	return slices.Concat(
		block(order, sectionBlock, []byte{0x1a, 0x2b, 0x3c, 0x4d, 0, 1, 0, 0}, make([]byte, 8)),
		block(order, interfaceBlock, []byte{0, 1, 0, 0, 0, 0, 0, 0}),
		block(order, packetBlock, make([]byte, 4), order.AppendUint64(nil, uint64(r.Timestamp.UnixMicro())), length, length, r.data))
}

func TestPcapngTimesAreExactAtEveryResolution(t *testing.T) {
	order, want := binary.LittleEndian, udp(client4, 750*time.Millisecond)
	length := order.AppendUint32(nil, uint32(want.Length))
	for resolution, perSecond := range map[byte]uint64{2: 100, 9: 1e9, 12: 1e12, 0x80 + 10: 1 << 10, 0x80 + 30: 1 << 30, 0x80 + 32: 1 << 32} {
		ticks := 60*perSecond + perSecond/4*3
		expectPackets(t, bytes.NewReader(slices.Concat(
			block(order, sectionBlock, []byte{0x4d, 0x3c, 0x2b, 0x1a, 1, 0, 0, 0}, make([]byte, 8)),
			block(order, interfaceBlock, []byte{1, 0, 0, 0, 0, 0, 0, 0}, []byte{resolutionOption, 0, 1, 0, resolution, 0, 0, 0},
				order.AppendUint64([]byte{offsetOption, 0, 8, 0}, uint64(noon.Unix()-60))),
			block(order, packetBlock, order.AppendUint32(order.AppendUint32(make([]byte, 4), uint32(ticks>>32)), uint32(ticks)), length, length, want.data),
		)), want)
	}
}

func TestSourceIsFoundBehindTags(t *testing.T) {
	tagged := frame.UDP(client6, server6, 53)
	tagged.VLANs = []uint16{10, 20}
	arp := frame.Raw(frame.EtherARP, make([]byte, 46))
	got, err := readAll(bytes.NewReader(pcap(t, udp(client4, 0), whole(tagged.Bytes(), 0), whole(arp, 0), whole([]byte{1}, 0))))
	testbed.Check(t, err)
	for i, want := range []netip.Addr{client4, client6, {}, {}} {
		if got[i].flow.Source != want {
			t.Errorf("packet %d is from %v, want %v", i+1, got[i].flow.Source, want)
		}
	}
}

func TestDamageGivesOneClearError(t *testing.T) {
	one := udp(client4, 0)
	old, ng := pcap(t, one, one), pcapng(t, one, one)
	const oldRecord, ngBlock = 16 + 100, 32 + 100
	badChecksum := patched(gzipped(t, ng), -8, 0)
	for name, test := range map[string]struct {
		file []byte
		want string
	}{
		"empty":                {nil, "not a pcap or pcapng capture"},
		"text":                 {[]byte("12:00:00.000000 IP 192.0.2.1.53 > 192.0.2.2.53: UDP\n"), "not a pcap or pcapng capture"},
		"half a file header":   {old[:10], "not a pcap or pcapng capture"},
		"half a header":        {old[:len(old)-oldRecord+8], "packet 2: the capture is cut short"},
		"a header and no data": {old[:len(old)-100], "packet 2: the capture is cut short"},
		"half a packet":        {old[:len(old)-50], "packet 2: the capture is cut short"},
		"4 GiB kept":           {patched(patched(old, 16, 1<<32-1), -oldRecord+8, 1<<32-1), "packet 2: the capture is damaged"},
		"4 GiB long":           {patched(old, -oldRecord+12, 1<<32-1), "packet 2: the capture is damaged"},
		"half a block header":  {ng[:len(ng)-ngBlock+5], "packet 2: the capture is cut short"},
		"half a block":         {ng[:len(ng)-50], "packet 2: the capture is cut short"},
		"4 GiB block":          {patched(ng, -ngBlock+4, 1<<32-4), "packet 2: the capture is damaged"},
		"block hides the next": {patched(ng, -2*ngBlock+4, 2*ngBlock), "packet 1: the capture is damaged"},
		"data beyond block":    {patched(ng, -2*ngBlock+20, 1<<31), "packet 1: the capture is damaged"},
		"shorter than kept":    {patched(ng, -ngBlock+24, 99), "packet 2: the capture is damaged"},
		"no such interface":    {patched(ng, -ngBlock+8, 7), "packet 2: the capture is damaged"},
		"far future":           {patched(ng, -ngBlock+12, 1<<31), "packet 2: the capture is damaged"},
		"no time":              {slices.Concat(ng, block(binary.LittleEndian, simpleBlock, make([]byte, 4))), "packet 3: it has no time"},
		"half a gzip":          {gzipped(t, old)[:len(gzipped(t, old))-4], "the capture is cut short"},
		"gzip checksum":        {badChecksum, "invalid checksum"},
		"wireless":             {pcap(t, one.on(layers.LinkTypeIEEE802_11, nil)), "packet 1: link type 105"},
		"no room for source":   {pcap(t, one.snapped(29)), "tcpdump -s 128"},
		"no room for type":     {pcap(t, one.snapped(10)), "tcpdump -s 128"},
	} {
		t.Run(name, func(t *testing.T) {
			var err error
			if used := allocated(func() { _, err = readAll(bytes.NewReader(test.file)) }); used > 1<<20 {
				t.Errorf("reading took %d bytes", used)
			}
			if _, ok := errors.AsType[*CaptureError](err); !ok || !strings.Contains(err.Error(), test.want) {
				t.Errorf("got %v, want a CaptureError with %q", err, test.want)
			}
		})
	}
}

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestNameRecordsTakeNoMemory(t *testing.T) {
	names := block(binary.LittleEndian, 4, []byte{1, 0, 8, 0, 192, 0, 2, 1, 'w', 'w', 'w', 0}, make([]byte, 4))
	file := slices.Concat(pcapng(t), bytes.Repeat(names, 100_000))
	if used := allocated(func() { expectPackets(t, bytes.NewReader(file)) }); used > 1<<20 {
		t.Errorf("reading took %d bytes", used)
	}
}

func FuzzReader(f *testing.F) {
	chain := frame.UDP(client6, server6, 53)
	chain.VLANs, chain.Extensions = []uint16{7}, []uint8{frame.HopByHop, frame.Routing, frame.Authentication}
	records := []record{udp(client4, 0), whole(chain.Bytes(), 1).snapped(66), udp(client6, 2).on(layers.LinkTypeRaw, nil)}
	f.Add(pcap(f, records[:2]...))
	f.Add(pcapng(f, records...))
	f.Add(bigEndianPcapng(records[0]))
	f.Fuzz(func(t *testing.T, file []byte) {
		packets, err := readAll(bytes.NewReader(file))
		if _, ok := errors.AsType[*CaptureError](err); err != nil && !ok {
			t.Errorf("%v is no CaptureError", err)
		}
		for _, p := range packets {
			if p.length < ethernetHeader || len(p.frame) != min(p.length, frameHead) || p.time.Unix() < 0 {
				t.Errorf("packet %d has %d of %d bytes at %v", p.number, len(p.frame), p.length, p.time)
			}
		}
	})
}
