package policy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

const (
	// MaxFileSize is the size of the largest policy file that has no "entries".
	MaxFileSize = 16 << 20
	// maxSizeWithEntries has room for all that Format can print: 4 million IPv6 ranges.
	maxSizeWithEntries = 384 << 20
)

// Stdin is the name of a file that stands for the standard input.
const Stdin = "-"

// Loader reads and validates policies with their lists.
type Loader struct {
	// BaseDir holds relative lists. If it is empty, Load looks beside the file.
	BaseDir string
	// Read returns the entries of a file or a URL. If it is nil, only files are read.
	Read func(Feed) (*Addresses, error)
	// Lenient accepts a rule that is hidden by what its lists hold just now.
	Lenient bool
	// Warn is told of each inline prefix that looks mistyped and is read all the same. It may be nil.
	Warn func(error)
	// MayAllow reports whether such a prefix may go on the allow list. If it is nil, none may.
	MayAllow func(netipx.IPRange) bool

	written time.Time // of the policy file, if it is a regular one
}

// Load is a Loader that fetches no URL.
func Load(path, baseDir string) (*Policy, error) { return Loader{BaseDir: baseDir}.Load(path) }

// Parse is Load for text at hand. Errors start with name and the line.
func Parse(data []byte, name, baseDir string) (*Policy, error) {
	return Loader{BaseDir: baseDir}.parse(data, name)
}

// Load reads a policy file, or the standard input.
func (l Loader) Load(path string) (*Policy, error) {
	file, name, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := os.Stat(path); err == nil && isRegular(path) {
		l.BaseDir, l.written = cmp.Or(l.BaseDir, filepath.Dir(path)), info.ModTime()
	}
	data, err := io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	if limit := sizeLimit(data); err == nil && len(data) > MaxFileSize && limit > MaxFileSize {
		data, err = io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(data), file), int64(limit)+1))
	}
	if err != nil {
		return nil, fileError(name, err)
	}
	// A failed download, or an editor halfway through saving, must not lift every limit.
	if len(data) <= MaxFileSize && saysNothing(decodeText(data)) {
		return nil, Invalidf("%s is empty, or only comments: if the policy is to limit nothing, write \"rules: []\"", name)
	}
	return l.parse(data, name)
}

func sizeLimit(data []byte) int {
	start := data[:min(len(data), MaxFileSize)]
	if bytes.Contains(start, []byte("entries: |\n")) || bytes.Contains(start, []byte(`"entries":`)) {
		return maxSizeWithEntries
	}
	return MaxFileSize
}

func (l Loader) parse(data []byte, name string) (*Policy, error) {
	if limit := sizeLimit(data); len(data) > limit {
		return nil, Invalidf("%s is larger than %d MiB: move long lists into files of their own, as in \"- file: drop.txt\"", name, limit>>20)
	}
	p := New()
	root, err := parseDocument(decodeText(data))
	if err == nil {
		err = (&decoder{Loader: l}).policy(root, p)
	}
	if err == nil {
		err = p.Validate()
	}
	if err == nil && !l.Lenient {
		err = p.checkHidden(byEntries())
	}
	if err != nil {
		return nil, &Invalid{fmt.Errorf("%s: %w", text.Place(name, cmp.Or(root, &node{}).lineOf(err)), err)}
	}
	return p, nil
}

func saysNothing(source string) bool {
	for line := range strings.Lines(source) {
		content, _, _ := strings.Cut(line, "#")
		if content = strings.TrimSpace(content); content != "" && content != "---" && content != "..." {
			return false
		}
	}
	return true
}

// Open opens a file or the standard input, and returns its name for messages.
func Open(path string) (io.ReadCloser, string, error) {
	if path == Stdin {
		return io.NopCloser(os.Stdin), "stdin", nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, path, fileError(path, err)
	}
	return file, path, nil
}

// isRegular reports whether a path can be read again later, as a pipe or one
// of this process's descriptors cannot.
func isRegular(path string) bool {
	info, err := os.Stat(path)
	isDescriptor := path == Stdin || path == "/dev/stdin" || strings.HasPrefix(path, "/dev/fd/") ||
		strings.HasPrefix(path, "/proc/self/")
	return err == nil && info.Mode().IsRegular() && !isDescriptor
}

func fileError(path string, err error) error {
	if bare, ok := errors.AsType[*fs.PathError](err); ok {
		err = bare.Err
	}
	return Invalidf("cannot read %s: %w", path, err)
}

// decodeText gives the YAML library valid UTF-8, which a comment saved as Latin-1 is not.
func decodeText(data []byte) string {
	var decoded strings.Builder
	decoded.Grow(len(data))
	_, _ = io.Copy(&decoded, text.Decode(bytes.NewReader(data))) // it replaces what it cannot read
	source := strings.ToValidUTF8(decoded.String(), "\ufffd")
	for _, pair := range [][2]string{{"\r\n", "\n"}, {"\r", "\n"}, {"\u00a0", " "}} {
		source = strings.ReplaceAll(source, pair[0], pair[1])
	}
	return source
}
