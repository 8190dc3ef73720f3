package lists

import (
	"slices"
	"strings"
)

// looseSize is a value that may be the size of an entry in another object, above or below its own.
type looseSize struct {
	word    string
	isCount bool // so beside many entries, it is most likely their number
}

const mostLoose = 16

// withSize adds a value to some, if it may be a size.
func (j *jsonReader) withSize(some []looseSize, key, value string) []looseSize {
	word, slashed := strings.CutPrefix(value, "/")
	if len(some) >= mostLoose || !isNumber(word) && !isNetmask(word) {
		return some
	}
	if role := j.roleOf(key); slashed || !isNumber(word) || role&(roleLength|roleCount) != 0 && role&roleNoSize == 0 {
		return append(some, looseSize{word, role&roleCount != 0 && isNumber(word)})
	}
	return some
}

// noteLoose sets sizes beside the entries of the nearest object that has any.
func (j *jsonReader) noteLoose(entries []jsonEntry, loose []looseSize) {
	if len(entries) > 1 {
		loose = slices.DeleteFunc(loose, func(s looseSize) bool { return s.isCount })
	}
	var words []string
	for _, size := range loose {
		words = append(words, size.word)
	}
	for i := 0; i < len(entries) && len(words) > 0; i++ {
		j.nestedSizes.note(j.input, entries[i].IPRange, words)
	}
}

// settleSizes ends an object whose entries start at first. If it is no entry itself, its own members may be sizes too.
func (j *jsonReader) settleSizes(outer []looseSize, first int, isEntry bool, names, cells []string) {
	if isEntry {
		first = len(j.found) - 1
	} else {
		for i, cell := range cells {
			j.loose = j.withSize(j.loose, names[i], cell)
		}
	}
	if first < len(j.found) {
		j.noteLoose(j.found[first:], j.loose)
		j.loose = nil
	}
	j.loose = append(outer, j.loose[:min(len(j.loose), max(mostLoose-len(outer), 0))]...)
}
