// Package page lays out what the commands print for people, in a file for each page.
package page

import (
	"regexp"
	"strings"

	"github.com/xdplimit/xdplimit/internal/base/printable"
)

// OneLine makes any text a single line that is safe to print.
func OneLine(text string) string {
	return Safe(strings.ReplaceAll(strings.TrimSpace(text), "\n", "; "))
}

// Safe escapes what a terminal would act on rather than show.
func Safe(text string) string { return printable.Text(text) }

// Join describes each item, with commas between them.
func Join[T any](items []T, describe func(T) string) string {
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
