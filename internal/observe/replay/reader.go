package replay

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

// maxRecord bounds one packet or block, and so the memory that a damaged length
// can ask for.
const maxRecord = 16 << 20

// readSize is how much of a capture is asked for at a time.
const readSize = 256 << 10

// The first bytes of each kind of file.
var (
	gzipMagic   = []byte{0x1f, 0x8b}
	pcapngMagic = []byte{0x0a, 0x0d, 0x0d, 0x0a}
)

// CaptureError says what is wrong with a capture, and where.
type CaptureError struct {
	packet  uint64 // from 1; 0 for the file as a whole
	problem string
}

func (e *CaptureError) Error() string {
	if e.packet == 0 {
		return e.problem
	}
	return fmt.Sprintf("packet %d: %s", e.packet, e.problem)
}

// record is a packet as the file holds it. Its data lasts until the next read.
type record struct {
	gopacket.CaptureInfo
	link layers.LinkType
	data []byte
}

// reader turns a capture into the frames that an Ethernet interface would have received.
type reader struct {
	read  func() (record, error)
	count uint64
	// room returns frameHead bytes for the next frame. At first they are always the same.
	room func() []byte
}

func newReader(capture io.Reader) (*reader, error) {
	read, err := openRecords(capture)
	if err != nil {
		return nil, blame(err, 0, "not a pcap or pcapng capture, or its header is damaged: write one with tcpdump -w FILE")
	}
	buffer := make([]byte, frameHead)
	return &reader{read: read, room: func() []byte { return buffer }}, nil
}

func openRecords(capture io.Reader) (func() (record, error), error) {
	in := bufio.NewReaderSize(capture, readSize)
	if startsWith(in, gzipMagic) {
		plain, err := gzip.NewReader(in)
		if err != nil {
			return nil, err
		}
		in = bufio.NewReader(plain)
	}
	if startsWith(in, pcapngMagic) {
		return openPcapng(in)
	}
	return openPcap(in)
}

func startsWith(in *bufio.Reader, magic []byte) bool {
	start, _ := in.Peek(len(magic)) // the next read meets the error again
	return bytes.Equal(start, magic)
}

func openPcap(in io.Reader) (func() (record, error), error) {
	file, err := pcapgo.NewReader(in)
	if err != nil {
		return nil, err
	}
	file.SetSnaplen(maxRecord)
	return func() (record, error) {
		data, info, err := file.ZeroCopyReadPacketData()
		if errors.Is(err, io.EOF) && info.CaptureLength > 0 {
			err = io.ErrUnexpectedEOF // the file ends between a packet's header and its data
		}
		return record{info, file.LinkType(), data}, err
	}, nil
}

// next returns the next packet, whose frame lies in the room, or io.EOF.
func (r *reader) next() (packet, error) {
	rec, err := r.read()
	if errors.Is(err, io.EOF) {
		return packet{}, io.EOF
	}
	r.count++
	if err != nil {
		return packet{}, blame(err, r.count, describeDamage(err))
	}
	if err := rec.check(); err != nil {
		return packet{}, &CaptureError{r.count, err.Error()}
	}
	p, err := rec.toEthernet(r.room())
	if err != nil {
		return packet{}, &CaptureError{r.count, err.Error()}
	}
	p.number = r.count
	return p, nil
}

// blame puts an error down to the capture's content, unless reading itself failed.
func blame(err error, number uint64, problem string) error {
	if _, failed := errors.AsType[*fs.PathError](err); failed {
		return err
	}
	return &CaptureError{number, problem}
}

func describeDamage(err error) string {
	const remedy = `keep the packets before it with "editcap CAPTURE mended.pcapng"`
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return "the capture is cut short here: " + remedy
	}
	return fmt.Sprintf("the capture is damaged here (%v): %s", err, remedy)
}

// latestTime is the last that a pcap file can hold, early in 2106.
var latestTime = time.Unix(math.MaxUint32, 0)

func (r *record) check() error {
	switch {
	case r.Timestamp.IsZero():
		return errors.New("it has no time, and a rate needs one: capture again with tcpdump or dumpcap")
	case r.Timestamp.Unix() < 0 || r.Timestamp.After(latestTime):
		return fmt.Errorf("the capture is damaged here: its time is in the year %d", r.Timestamp.Year())
	case r.Length < r.CaptureLength || r.Length > maxRecord:
		return fmt.Errorf("the capture is damaged here: it holds %d bytes of a packet of %d", r.CaptureLength, r.Length)
	}
	return nil
}
