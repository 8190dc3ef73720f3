package dns

import (
	"strings"

	"golang.org/x/net/publicsuffix"
)

// Domain returns what a registry gave out: example.co.uk for www.example.co.uk.
// A company's own suffix, such as github.io, is one domain, since it is one zone.
func (n Name) Domain() Name {
	suffix, isRegistry := publicsuffix.PublicSuffix(n.String())
	for !isRegistry && strings.Contains(suffix, ".") {
		_, above, _ := strings.Cut(suffix, ".")
		suffix, isRegistry = publicsuffix.PublicSuffix(above)
	}
	return n.Suffix(strings.Count(suffix, ".") + 2)
}
