package policy

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxFileSize is the size of the largest policy file.
const MaxFileSize = 16 << 20

// Stdin is the name of a file that stands for the standard input.
const Stdin = "-"

var errNotText = errors.New("this is not plain text: unpack it, or save it as UTF-8")

// Load reads and validates a policy file and its lists. Relative lists are in
// baseDir or, if that is empty, beside the file.
func Load(path, baseDir string) (*Policy, error) {
	file, name := os.Stdin, "stdin"
	if path != Stdin {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, fileError(path, err)
		}
		defer file.Close()
		name = path
	}
	data, err := io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	if err != nil {
		return nil, fileError(name, err)
	}
	// A failed download, or an editor halfway through saving, must not lift every limit.
	if len(data) <= MaxFileSize && saysNothing(decodeText(data)) {
		return nil, Invalidf("%s is empty, or only comments: if the policy is to limit nothing, write \"rules: []\"", name)
	}
	if baseDir == "" && isRegular(path) {
		baseDir = filepath.Dir(path)
	}
	return Parse(data, name, baseDir)
}

func saysNothing(text string) bool {
	for line := range strings.Lines(text) {
		content, _, _ := strings.Cut(line, "#")
		if content = strings.TrimSpace(content); content != "" && content != "---" && content != "..." {
			return false
		}
	}
	return true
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

// Parse reads and validates a policy and its lists. Errors start with name and
// the line. Relative lists are in baseDir.
func Parse(data []byte, name, baseDir string) (*Policy, error) {
	if len(data) > MaxFileSize {
		return nil, Invalidf("%s is larger than 16 MiB: move long lists into files of their own, as in \"- file: drop.txt\"", name)
	}
	p := New()
	root, err := parseDocument(decodeText(data))
	if err == nil {
		err = (&decoder{baseDir: baseDir, files: map[string]Part{}}).policy(root, p)
	}
	if err == nil {
		err = p.Validate()
	}
	if err == nil {
		err = p.checkHidden(byEntries())
	}
	if err != nil {
		return nil, &Invalid{fmt.Errorf("%s: %w", place(name, cmp.Or(root, &node{}).lineOf(err)), err)}
	}
	return p, nil
}

func place(name string, line int) string {
	if line == 0 {
		return name
	}
	return fmt.Sprintf("%s:%d", name, line)
}

// byteOrderMark decodes UTF-16 that starts with its mark, and drops that of UTF-8.
func byteOrderMark() transform.Transformer { return unicode.BOMOverride(transform.Nop) }

func decodeText(data []byte) string {
	decoded, _, _ := transform.Bytes(byteOrderMark(), data) // these decoders replace what they cannot read
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u00a0", " ").Replace(string(decoded))
}
