package lists

import (
	_ "embed"
	"strings"
	"sync"
)

// isCountry is true for any cell of two letters, since few tables have a header that we know.
func isCountry(f field) bool {
	if f.is(roleCountry) {
		return f.value != ""
	}
	return len(f.value) == 2 && !f.prose && !f.phrase && !f.is(roleLabel|roleRemark) && isWord(f.value) && !strings.EqualFold(f.value, "ok")
}

// spellsCountry reports whether a whole cell is a country's name, or its code of three letters.
func spellsCountry(f field) bool {
	isCell := !f.prose && !f.phrase || strings.Contains(f.value, " ")
	return isCell && len(f.value) > 2 && f.value[0] > '9' && !f.is(roleLabel|roleRemark) && countryNames()[strings.ToLower(f.value)]
}

//go:generate go run countries_generate.go
//go:embed countries.txt
var countriesText string

var countryNames = sync.OnceValue(func() map[string]bool {
	all := map[string]bool{}
	for name := range strings.FieldsFuncSeq(countriesText, func(r rune) bool { return r == '|' || r == '\n' }) {
		all[name] = true
	}
	return all
})
