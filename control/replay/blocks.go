package replay

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// The pcapng blocks that bear on packets.
const (
	sectionBlock   = 0x0a0d0d0a
	interfaceBlock = 1
	oldPacketBlock = 2
	simpleBlock    = 3
	packetBlock    = 6
)

const (
	blockFraming  = 12 // a type, and the length at both ends
	packetFields  = 20 // what a packet block holds ahead of its data
	maxInterfaces = 1 << 16
)

// blocks passes a pcapng stream on to pcapgo, one sound block at a time. pcapgo
// believes every length and keeps every name record, so on its own it skips
// packets after a damaged length, and its memory grows with the file.
type blocks struct {
	in         *bufio.Reader
	order      binary.ByteOrder
	interfaces int
	block      []byte
	unread     bytes.Reader
}

func (b *blocks) Read(p []byte) (int, error) {
	for b.unread.Len() == 0 {
		if err := b.readBlock(); err != nil {
			return 0, err
		}
		wanted, err := b.checkBlock()
		if err != nil {
			return 0, err
		}
		if wanted {
			b.unread.Reset(b.block)
		}
	}
	return b.unread.Read(p)
}

// errCutShort stands for io.ErrUnexpectedEOF, which pcapgo takes for a clean
// end when it meets the very value between blocks.
var errCutShort = fmt.Errorf("inside a block: %w", io.ErrUnexpectedEOF)

func (b *blocks) readBlock() error {
	length, err := b.peekLength()
	if err != nil {
		return err
	}
	b.block = slices.Grow(b.block[:0], int(length))[:length]
	if _, err := io.ReadFull(b.in, b.block); err != nil {
		return fmt.Errorf("inside a block: %w", err)
	}
	if closing := b.order.Uint32(b.block[length-4:]); closing != length {
		return fmt.Errorf("a block starts with the length %d and ends with %d", length, closing)
	}
	return nil
}

func (b *blocks) peekLength() (uint32, error) {
	head, err := b.in.Peek(blockFraming)
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) && len(head) > 0 {
		return 0, errCutShort
	}
	if err != nil {
		return 0, err
	}
	if bytes.HasPrefix(head, pcapngMagic) {
		b.order = binary.LittleEndian
		if head[8] == 0x1a { // the byte-order mark is 0x1a2b3c4d
			b.order = binary.BigEndian
		}
	}
	length := b.order.Uint32(head[4:])
	if length < blockFraming || length > maxRecord || length%4 != 0 {
		return 0, fmt.Errorf("a block has the length %d", length)
	}
	return length, nil
}

func (b *blocks) checkBlock() (wanted bool, err error) {
	body := b.block[8 : len(b.block)-4]
	switch b.order.Uint32(b.block) {
	case sectionBlock:
		b.interfaces = 0
		return true, b.checkOptions(body, 16)
	case interfaceBlock:
		if b.interfaces++; b.interfaces > maxInterfaces {
			return false, fmt.Errorf("it describes more than %d interfaces", maxInterfaces)
		}
		return true, b.checkOptions(body, 8)
	case packetBlock, oldPacketBlock:
		if len(body) < packetFields {
			return false, errOverrun
		}
		return true, b.checkOptions(body, packetFields+padded(b.order.Uint32(body[12:])))
	case simpleBlock:
		return false, errors.New("a simple packet block has no time, and a rate needs one")
	}
	return false, nil
}

var errOverrun = errors.New("a block is too short for what it says it holds")

// checkOptions makes sure that the options from an offset on end within their block.
func (b *blocks) checkOptions(body []byte, offset int64) error {
	for offset < int64(len(body)) && b.order.Uint16(body[offset:]) != 0 {
		offset += 4 + padded(uint32(b.order.Uint16(body[offset+2:])))
	}
	if offset > int64(len(body)) {
		return errOverrun
	}
	return nil
}

func padded(length uint32) int64 { return (int64(length) + 3) &^ 3 }
