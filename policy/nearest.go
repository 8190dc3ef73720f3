package policy

import (
	"slices"
	"strings"
)

// nearest returns the word that the fewest edits make of text.
func nearest(text string, words []string) string {
	const longest = 64
	text = strings.ToLower(text[:min(len(text), longest)])
	return slices.MinFunc(words, func(a, b string) int {
		return editDistance(text, strings.ToLower(a)) - editDistance(text, strings.ToLower(b))
	})
}

// isNear reports whether text looks like a mistyped word: three quarters of their letters agree.
func isNear(text, word string) bool {
	return len(text) <= 2*len(word) && 4*editDistance(fold(text), fold(word)) <= len(fold(text))+len(fold(word))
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
