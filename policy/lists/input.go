package lists

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"strings"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

const (
	longestLine = 1 << 20
	mostLines   = 8 * MaxEntries // indented JSON spends several on an entry
	mostBytes   = 1 << 30        // after unpacking
)

var (
	errLongLine = errors.New("this line is longer than 1 MiB: write an entry a line")
	errTooLarge = errors.New("it is larger than any list of 4 million entries: check that this is the right file")
)

// input is the lines of a list. It is an io.Reader too, from the start of the
// current line, and hands out no more than a line at a time. So a decoder of
// JSON or CSV can take one value from it, and leave the lines that follow.
type input struct {
	lines  *bufio.Scanner
	line   string // without its end
	number int
	cut    bool // line is only a piece of a long one
	ended  bool
	err    error

	size    int    // of the lines so far
	unread  string // what Read has yet to give of the line
	newline bool   // whether it has yet to give the line's end
	allowed int    // how much more Read may give
}

// unpack undoes gzip, and reports whether what is left is no text.
func unpack(r io.Reader) (_ io.Reader, binary bool, _ error) {
	buffered := bufio.NewReader(r)
	start, err := buffered.Peek(2)
	if string(start) == "\x1f\x8b" {
		if r, err = gzip.NewReader(buffered); err != nil {
			return nil, false, err
		}
		buffered = bufio.NewReader(r)
	}
	if err == nil {
		start, err = buffered.Peek(64)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return buffered, isBinary(start), err
}

func newInput(r io.Reader) *input {
	in := &input{lines: bufio.NewScanner(text.Decode(r))}
	in.lines.Buffer(nil, longestLine)
	in.lines.Split(in.split)
	return in
}

// split takes LF, CRLF or a lone CR as the end of a line.
func (in *input) split(data []byte, atEOF bool) (int, []byte, error) {
	in.cut = false
	end := bytes.IndexAny(data, "\r\n")
	switch {
	case end >= 0 && bytes.HasPrefix(data[end:], []byte("\r\n")):
		return end + 2, data[:end], nil
	case end >= 0 && (data[end] == '\n' || end+1 < len(data)): // a CR that comes last may have its LF to come
		return end + 1, data[:end], nil
	case len(data) == longestLine:
		in.cut = true
		return len(data), data, nil
	}
	return bufio.ScanLines(data, atEOF)
}

// next moves to the next line, and reports whether there is one.
func (in *input) next() bool {
	if !in.cut {
		in.number++
	}
	if in.ended = in.err != nil || !in.lines.Scan(); in.ended {
		in.number--
		return false
	}
	in.line = strings.ReplaceAll(in.lines.Text(), "\u00a0", " ") // a web page's spaces
	in.unread, in.newline = in.line, !in.cut
	switch in.size += len(in.line); {
	case bytes.IndexByte(in.lines.Bytes(), 0) >= 0:
		in.err = text.ErrBinary
	case in.size > mostBytes || in.number > mostLines:
		in.err = errTooLarge
	}
	return in.err == nil
}

// allowValue lets a decoder read one more value. It keeps a quote that is never
// closed from drawing the whole input into memory.
func (in *input) allowValue() { in.allowed = longestLine }

func (in *input) Read(p []byte) (int, error) {
	if in.unread == "" && !in.newline && !in.next() {
		return 0, io.EOF
	}
	if in.allowed <= 0 {
		return 0, errors.New("a value here is longer than 1 MiB: look for a quote that is not closed")
	}
	n := copy(p, in.unread)
	if in.unread = in.unread[n:]; in.unread == "" && in.newline && n < len(p) {
		p[n], in.newline = '\n', false
		n++
	}
	in.allowed -= n
	return n, nil
}
