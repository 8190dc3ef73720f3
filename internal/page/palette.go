package page

import (
	"io"
	"os"

	"golang.org/x/term"
)

// IsTerminal reports whether a person sees what is written to w.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(interface{ Fd() uintptr })
	return ok && term.IsTerminal(int(file.Fd()))
}

// Palette colours text if it is true.
type Palette bool

// PaletteFor colours only on a terminal, and heeds NO_COLOR.
func PaletteFor(w io.Writer) Palette {
	return Palette(IsTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
}

// Bold returns the text in bold.
func (p Palette) Bold(text string) string { return p.paint("1", text) }

// Red returns the text in red.
func (p Palette) Red(text string) string { return p.paint("31", text) }

// Green returns the text in green.
func (p Palette) Green(text string) string { return p.paint("32", text) }

// Yellow returns the text in yellow.
func (p Palette) Yellow(text string) string { return p.paint("33", text) }

func (p Palette) paint(code, text string) string {
	if !p {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}
