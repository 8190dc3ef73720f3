//go:build ignore

// This writes countries.txt from Unicode's CLDR, whose package would add megabytes to the binary.
package main

import (
	"log"
	"os"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/language/display"
)

func main() {
	var text strings.Builder
	for i := range 26 * 26 {
		region, err := language.ParseRegion(string([]rune{rune('A' + i/26), rune('A' + i%26)}))
		if err != nil || !region.IsCountry() || region.Canonicalize() != region || region.ISO3() == "ZZZ" {
			continue
		}
		text.WriteString(region.ISO3())
		for _, in := range []*display.Dictionary{
			display.English, display.French, display.German, display.Japanese, display.Portuguese, display.Russian, display.SimplifiedChinese, display.Spanish,
		} {
			text.WriteString("|" + in.Regions().Name(region))
		}
		text.WriteString("\n")
	}
	if err := os.WriteFile("countries.txt", []byte(strings.ToLower(text.String())), 0o600); err != nil {
		log.Fatal(err)
	}
}
