package control

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/maps"
	"github.com/xdplimit/xdplimit/policy"
)

// ParseSources reads an address, a prefix or a range, as a ban means it.
func ParseSources(text string) ([]netip.Prefix, error) {
	entry, err := policy.ParseRange(text)
	if err != nil {
		return nil, err
	}
	return SourcesIn(entry, strings.Contains(text, "/")), nil
}

// SourcesIn takes a lone address for its source, which for IPv6 is usually a /64, unless it is exact.
func SourcesIn(entry netipx.IPRange, exact bool) []netip.Prefix {
	if addr := entry.From().Unmap(); entry.From() == entry.To() && (!exact || addr.Is4()) {
		return []netip.Prefix{maps.SourceOf(addr)}
	}
	return entry.Prefixes()
}

// ParseBanLength reads a length of time, or -1 for Forever.
func ParseBanLength(text string) (time.Duration, error) {
	if text == "-1" {
		return Forever, nil
	}
	length, err := policy.ParseDuration(text)
	if err != nil {
		return 0, fmt.Errorf("%w; -1 is no end", err)
	}
	return length, nil
}
