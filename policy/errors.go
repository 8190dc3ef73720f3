package policy

import (
	"errors"
	"fmt"
	"strings"

	"github.com/xdplimit/xdplimit/policy/internal/text"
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
func quote(written string) string { return text.Quote(written) }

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

// keyError is an error under a key of a policy file. They nest as keys do,
// which is how the parser finds the line.
type keyError struct {
	key string
	err error
}

func (e *keyError) Error() string { return e.err.Error() }
func (e *keyError) Unwrap() error { return e.err }

func under(key string, err error) error {
	if err == nil {
		return nil
	}
	return &keyError{key, err}
}

func keyErrorf(key, format string, args ...any) error {
	return under(key, fmt.Errorf(format, args...))
}
