package policy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Invalid marks an error in what the user gave, as opposed to a failure to
// carry it out.
type Invalid struct{ Err error }

func (e *Invalid) Error() string { return e.Err.Error() }
func (e *Invalid) Unwrap() error { return e.Err }

// Invalidf formats an Invalid error as fmt.Errorf does.
func Invalidf(format string, args ...any) error {
	return &Invalid{fmt.Errorf(format, args...)}
}

// IsInvalid reports whether err is, or wraps, an Invalid error.
func IsInvalid(err error) bool {
	_, ok := errors.AsType[*Invalid](err)
	return ok
}

// quote makes a user's text safe to print, and short enough to read.
func quote(text string) string {
	const longest = 64
	if len(text) > longest {
		return strconv.Quote(strings.ToValidUTF8(text[:longest], "")) + "…"
	}
	return strconv.Quote(text)
}

// oneOf joins words as "a, b or c".
func oneOf[T ~string](words []T) string {
	var out strings.Builder
	for i, word := range words {
		switch {
		case i == 0:
		case i == len(words)-1:
			out.WriteString(" or ")
		default:
			out.WriteString(", ")
		}
		out.WriteString(string(word))
	}
	return out.String()
}

// nearest returns the word that the fewest edits make of text.
func nearest(text string, words []string) string {
	const longest = 64
	text = strings.ToLower(text[:min(len(text), longest)])
	return slices.MinFunc(words, func(a, b string) int {
		return editDistance(text, strings.ToLower(a)) - editDistance(text, strings.ToLower(b))
	})
}

// editDistance counts insertions and deletions only, which keeps a word near
// its abbreviations and its swapped letters.
func editDistance(a, b string) int {
	common := make([]int, len(b)+1)
	for i := range len(a) {
		diagonal := 0
		for j := range len(b) {
			longest := max(common[j], common[j+1])
			if a[i] == b[j] {
				longest = diagonal + 1
			}
			diagonal, common[j+1] = common[j+1], longest
		}
	}
	return len(a) + len(b) - 2*common[len(b)]
}
