package fleet

import (
	"strconv"
	"strings"
	"time"
)

// A stamp orders changes. It is microseconds on Redis's clock, and is never
// compared with a host's.
type stamp int64

// stampOf returns the stamp that a head starts with, or zero.
func stampOf(head string) stamp {
	first, _, _ := strings.Cut(head, " ")
	return stamp(integer(first))
}

func (s stamp) since(earlier stamp) time.Duration {
	return time.Duration(s-earlier) * time.Microsecond
}

// integer reads a number that a script printed. Anything else counts as zero.
func integer(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0
	}
	return n
}
