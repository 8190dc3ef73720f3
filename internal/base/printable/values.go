package printable

import (
	"fmt"
	"math"
	"net/netip"
)

// Source writes a prefix, or just its address if it has only one.
func Source(source netip.Prefix) string {
	if source.IsSingleIP() {
		return source.Addr().String()
	}
	return source.String()
}

// Percent writes a percentage. It keeps 0% and 100% for none and all.
func Percent(part, whole float64) string {
	percent := math.Round(100 * part / whole)
	if part > 0 && part < whole {
		percent = min(max(percent, 1), 99)
	}
	return fmt.Sprintf("%.0f%%", percent)
}
