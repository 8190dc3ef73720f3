package lists

import (
	"strings"
	"sync"

	"golang.org/x/text/language"
	"golang.org/x/text/language/display"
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

var countryNames = sync.OnceValue(func() map[string]bool {
	all := map[string]bool{}
	languages := []*display.Dictionary{
		display.English, display.French, display.German, display.Japanese, display.Portuguese, display.Russian, display.SimplifiedChinese, display.Spanish,
	}
	for i := range 26 * 26 {
		region, err := language.ParseRegion(string([]rune{rune('A' + i/26), rune('A' + i%26)}))
		if err != nil || !region.IsCountry() {
			continue
		}
		all[strings.ToLower(region.ISO3())] = true
		for _, in := range languages {
			all[strings.ToLower(in.Regions().Name(region))] = true
		}
	}
	return all
})
