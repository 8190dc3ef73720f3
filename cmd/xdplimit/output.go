package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/xdplimit/xdplimit/policy"
)

// printJSON writes a command's data to stdout.
func printJSON(cmd *cobra.Command, data any) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(data)
}

// say writes a line of message to stderr.
func say(cmd *cobra.Command, format string, args ...any) {
	fmt.Fprintln(cmd.ErrOrStderr(), oneLine(fmt.Sprintf(format, args...)))
}

// oneLine makes any text a single line that is safe to print.
func oneLine(text string) string {
	return safeText(strings.ReplaceAll(strings.TrimSpace(text), "\n", "; "))
}

// safeText escapes what a terminal would act on rather than show.
func safeText(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// checkedFile keeps the error of a write, so that pages need not check each line.
type checkedFile struct {
	*os.File
	err error
}

func (f *checkedFile) Write(data []byte) (int, error) {
	n, err := f.File.Write(data)
	if err != nil {
		f.err = err
	}
	return n, err
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(interface{ Fd() uintptr })
	return ok && term.IsTerminal(int(file.Fd()))
}

// palette colours text if it is true.
type palette bool

// paletteFor colours only on a terminal, and heeds NO_COLOR.
func paletteFor(w io.Writer) palette {
	return palette(isTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
}

func (p palette) bold(text string) string   { return p.paint("1", text) }
func (p palette) red(text string) string    { return p.paint("31", text) }
func (p palette) green(text string) string  { return p.paint("32", text) }
func (p palette) yellow(text string) string { return p.paint("33", text) }

func (p palette) paint(code, text string) string {
	if !p {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

// printTable writes rows of plain text in columns, each as wide as its widest cell.
func printTable(w io.Writer, indent string, rows [][]string) {
	widths := map[int]int{}
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	for _, row := range rows {
		line := indent
		for i, cell := range row {
			line += fmt.Sprintf("%-*s  ", widths[i], cell)
		}
		fmt.Fprintln(w, strings.TrimRight(line, " "))
	}
}

// joinWords describes each item, with commas between them.
func joinWords[T any](items []T, describe func(T) string) string {
	words := make([]string, len(items))
	for i, item := range items {
		words[i] = describe(item)
	}
	return strings.Join(words, ", ")
}

// unbreakable is a word, or a quoted command with what clings to it.
var unbreakable = regexp.MustCompile(`(?:"[^"]*"|\S)+`)

// wrap breaks text into lines, but never inside a quoted command.
func wrap(text string, width int) string {
	var lines []string
	for _, word := range unbreakable.FindAllString(text, -1) {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+len(word) < width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return strings.Join(lines, "\n")
}

// createOutput opens a file that the user named for writing; "-" is the standard output.
func createOutput(path string, mode os.FileMode) (io.WriteCloser, error) {
	if path == "-" {
		return os.Stdout, nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return nil, policy.Invalidf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	return file, nil
}
