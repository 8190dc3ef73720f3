package page

import (
	"testing"
	"time"
)

func TestFormatting(t *testing.T) {
	for _, c := range [][2]string{
		{Count(0), "0"},
		{Count(0.25), "0.25"},
		{Count(10), "10"},
		{Count(1000), "1000"},
		{Count(12_345), "12.3k"},
		{Count(999_600), "1M"},
		{Bytes(540), "540 B"},
		{Bytes(100 << 20), "100 MiB"},
		{bitRate(1_250_000), "10 Mbit/s"},
		{Span(-time.Second), "0s"},
		{Span(598 * time.Second), "9m58s"},
		{Span(76 * time.Hour), "3d4h"},
		{Plural(1, "entry"), "1 entry"},
		{Plural(2, "entry"), "2 entries"},
		{OneLine("é\x1b[2J\nnext\u202e\n"), `é\x1b[2J; next\u202e`},
		{wrap(`run "a b c d". Then stop`, 12), "run\n\"a b c d\".\nThen stop"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
