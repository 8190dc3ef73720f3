package replay

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/gopacket/gopacket/layers"
)

// The pcapng blocks that bear on packets.
const (
	sectionBlock   = 0x0a0d0d0a
	interfaceBlock = 1
	oldPacketBlock = 2
	simpleBlock    = 3
	packetBlock    = 6
)

// The options of an interface that bear on times.
const (
	resolutionOption = 9
	offsetOption     = 14
)

const (
	byteOrderMark   = 0x1a2b3c4d
	blockFraming    = 12 // a type, and the length at both ends
	interfaceFields = 8  // what an interface block holds ahead of its options
	packetFields    = 20 // what a packet block holds ahead of its data
	maxInterfaces   = 1 << 16
)

var errOverrun = errors.New("a block is too short for what it says it holds")

// ngReader reads pcapng. pcapgo's reader believes every length, keeps every
// name record, and rounds binary resolutions so that times are out by up to 7%.
type ngReader struct {
	in         *bufio.Reader
	order      binary.ByteOrder
	interfaces []ngInterface
	block      []byte
}

type ngInterface struct {
	link           layers.LinkType
	ticksPerSecond uint64
	offset         int64 // in seconds
}

func openPcapng(in *bufio.Reader) (func() (record, error), error) {
	r := &ngReader{in: in}
	_, body, err := r.readBlock()
	if err == nil {
		err = r.beginSection(body)
	}
	return r.read, err
}

func (r *ngReader) read() (record, error) {
	for {
		kind, body, err := r.readBlock()
		switch {
		case err != nil:
		case kind == sectionBlock:
			err = r.beginSection(body)
		case kind == interfaceBlock:
			err = r.addInterface(body)
		case kind == packetBlock || kind == oldPacketBlock:
			return r.packet(kind, body)
		case kind == simpleBlock:
			return record{}, nil // it has no time, which record.check reports
		}
		if err != nil {
			return record{}, err
		}
	}
}

// readBlock returns io.EOF only between blocks.
func (r *ngReader) readBlock() (kind uint32, body []byte, err error) {
	head, err := r.in.Peek(blockFraming)
	if errors.Is(err, io.EOF) && len(head) > 0 {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return 0, nil, err
	}
	if bytes.HasPrefix(head, pcapngMagic) {
		r.order = binary.LittleEndian
		if binary.BigEndian.Uint32(head[8:]) == byteOrderMark {
			r.order = binary.BigEndian
		}
	}
	length := r.order.Uint32(head[4:])
	if length < blockFraming || length > maxRecord || length%4 != 0 {
		return 0, nil, fmt.Errorf("a block has the length %d", length)
	}
	r.block = slices.Grow(r.block[:0], int(length))[:length]
	if _, err := io.ReadFull(r.in, r.block); err != nil {
		return 0, nil, err
	}
	if closing := r.order.Uint32(r.block[length-4:]); closing != length {
		return 0, nil, fmt.Errorf("a block starts with the length %d and ends with %d", length, closing)
	}
	return r.order.Uint32(r.block), r.block[8 : length-4], nil
}

func (r *ngReader) beginSection(body []byte) error {
	const sectionFields, majorVersion = 16, 1
	if len(body) < sectionFields || r.order.Uint32(body) != byteOrderMark || r.order.Uint16(body[4:]) != majorVersion {
		return errors.New("a section is not of pcapng version 1")
	}
	r.interfaces = r.interfaces[:0]
	return nil
}

func (r *ngReader) addInterface(body []byte) error {
	if len(body) < interfaceFields {
		return errOverrun
	}
	if len(r.interfaces) == maxInterfaces {
		return fmt.Errorf("it describes more than %d interfaces", maxInterfaces)
	}
	i := ngInterface{link: layers.LinkType(r.order.Uint16(body)), ticksPerSecond: 1e6}
	for options := body[interfaceFields:]; len(options) > 0 && r.order.Uint16(options) != 0; {
		code, size := r.order.Uint16(options), int(r.order.Uint16(options[2:]))
		if 4+size > len(options) {
			return errOverrun
		}
		switch {
		case code == resolutionOption && size == 1:
			i.ticksPerSecond = ticksPerSecond(options[4])
		case code == offsetOption && size == 8:
			i.offset = int64(r.order.Uint64(options[4:]))
		}
		options = options[4+(size+3)&^3:]
	}
	if i.ticksPerSecond == 0 {
		return errors.New("an interface's clock is too fine to count a second in 64 bits")
	}
	r.interfaces = append(r.interfaces, i)
	return nil
}

// ticksPerSecond reads a power of 10 or, with the top bit set, of 2. It returns 0 for one too large.
func ticksPerSecond(resolution byte) uint64 {
	switch {
	case resolution >= 0x80:
		return 1 << (resolution - 0x80)
	case resolution <= 19:
		return uint64(math.Pow10(int(resolution)))
	}
	return 0
}

func (r *ngReader) packet(kind uint32, body []byte) (rec record, err error) {
	if len(body) < packetFields || int64(r.order.Uint32(body[12:])) > int64(len(body)-packetFields) {
		return rec, errOverrun
	}
	index := r.order.Uint32(body)
	if kind == oldPacketBlock {
		index = uint32(r.order.Uint16(body))
	}
	if index >= uint32(len(r.interfaces)) {
		return rec, fmt.Errorf("a packet is from interface %d, which is not described", index)
	}
	i := &r.interfaces[index]
	rec.Timestamp = i.timeOf(uint64(r.order.Uint32(body[4:]))<<32 | uint64(r.order.Uint32(body[8:])))
	rec.CaptureLength, rec.Length = int(r.order.Uint32(body[12:])), int(r.order.Uint32(body[16:]))
	rec.link, rec.data = i.link, body[packetFields:][:rec.CaptureLength]
	return rec, nil
}

func (i *ngInterface) timeOf(ticks uint64) time.Time {
	high, low := bits.Mul64(ticks%i.ticksPerSecond, uint64(time.Second))
	nanoseconds, _ := bits.Div64(high, low, i.ticksPerSecond)
	return time.Unix(int64(ticks/i.ticksPerSecond)+i.offset, int64(nanoseconds)).UTC()
}
