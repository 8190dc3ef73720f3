package replay

import (
	"encoding/binary"
	"fmt"

	"github.com/gopacket/gopacket/layers"
)

const (
	addressBytes   = 12 // the two that open an Ethernet header
	ethernetHeader = addressBytes + 2
)

// link says how to read the header of one kind of link.
type link struct {
	header int
	// etherType is given the header and at least one more byte.
	etherType func(data []byte) layers.EthernetType
}

var links = map[layers.LinkType]link{
	layers.LinkTypeEthernet:  {ethernetHeader, etherTypeAt(addressBytes)},
	layers.LinkTypeLinuxSLL:  {16, etherTypeAt(14)},
	layers.LinkTypeLinuxSLL2: {20, etherTypeAt(0)},
	layers.LinkTypeNull:      {4, etherTypeOfFamily},
	layers.LinkTypeLoop:      {4, etherTypeOfFamily},
	layers.LinkTypeRaw:       {0, etherTypeOfVersion},
	layers.LinkTypeIPv4:      {0, etherTypeOfVersion},
	layers.LinkTypeIPv6:      {0, etherTypeOfVersion},
	12:                       {0, etherTypeOfVersion}, // raw, as older Linux tools wrote it
	14:                       {0, etherTypeOfVersion}, // raw, as OpenBSD did
}

func etherTypeAt(offset int) func([]byte) layers.EthernetType {
	return func(data []byte) layers.EthernetType {
		return layers.EthernetType(binary.BigEndian.Uint16(data[offset:]))
	}
}

func etherTypeOfVersion(data []byte) layers.EthernetType {
	if data[0]>>4 == 6 {
		return layers.EthernetTypeIPv6
	}
	return layers.EthernetTypeIPv4
}

// etherTypeOfFamily reads an address family in either byte order.
func etherTypeOfFamily(data []byte) layers.EthernetType {
	switch min(binary.LittleEndian.Uint32(data), binary.BigEndian.Uint32(data)) {
	case 2:
		return layers.EthernetTypeIPv4
	case 10, 23, 24, 28, 30: // Linux, Windows, NetBSD and OpenBSD, FreeBSD, macOS
		return layers.EthernetTypeIPv6
	}
	return layers.EthernetTypeLLC
}

// toEthernet builds in buffer the frame that would have carried the record.
func (r *record) toEthernet(buffer []byte) (packet, error) {
	kind, known := links[r.link]
	if !known {
		return packet{}, fmt.Errorf("link type %d (%v) is not one that replay reads: capture on an Ethernet, raw or loopback interface, or with tcpdump -i any",
			int(r.link), r.link)
	}
	p := packet{time: r.Timestamp, length: ethernetHeader + max(r.Length-kind.header, 0)}
	p.frame = buffer[:min(p.length, frameHead)]
	clear(p.frame)
	payload := r.data[min(kind.header, len(r.data)):]
	p.kept = ethernetHeader + copy(p.frame[ethernetHeader:], payload)
	if len(payload) > 0 {
		binary.BigEndian.PutUint16(p.frame[addressBytes:], uint16(kind.etherType(r.data)))
	}
	if !p.inspect() {
		return packet{}, fmt.Errorf("only its first %d bytes were kept, too few to hold its source address: capture again with tcpdump -s 128",
			len(r.data))
	}
	return p, nil
}
