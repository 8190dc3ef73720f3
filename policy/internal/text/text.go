// Package text holds what the readers of policies and of lists both do with a user's text.
package text

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrBinary is the error for input that holds a zero byte.
var ErrBinary = errors.New("this is not plain text: unpack it, or save it as UTF-8")

// Decode reads UTF-16 that starts with a byte order mark as UTF-8, and drops the mark of UTF-8.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// afterScheme is the part of a URL that may hold a secret.
var afterScheme = regexp.MustCompile(`://\S+`)

// Quote makes a user's text safe to print, and short enough to read.
func Quote(text string) string {
	const longest = 64
	if strings.Contains(text, "://") {
		text = afterScheme.ReplaceAllString(text, "://...")
	}
	if len(text) > longest {
		return strconv.Quote(strings.ToValidUTF8(text[:longest], "")) + "…"
	}
	return strconv.Quote(text)
}

// Place names a line of a file, or the file alone for line 0.
func Place(name string, line int) string {
	if line == 0 {
		return name
	}
	return fmt.Sprintf("%s:%d", name, line)
}
