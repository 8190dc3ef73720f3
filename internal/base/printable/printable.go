// Package printable makes any bytes safe for a terminal, a label or a chat, and writes the values that several outputs share.
package printable

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Text escapes, as Go does, what would be acted on rather than shown, and what is not UTF-8.
func Text(text string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if strconv.IsPrint(r) && r != utf8.RuneError {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return out.String()
}
