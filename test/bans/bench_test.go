package bans

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// BenchmarkBan times the real binary on a host with 999,000 bans, in turns with a host that has just one.
func BenchmarkBan(b *testing.B) {
	few, many := newServer(b), newServer(b)
	timed := func(s *server, args ...string) float64 {
		start := time.Now()
		s.Run(b, args...)
		return time.Since(start).Seconds() * 1000
	}
	var list strings.Builder
	for _, source := range addresses(0, 999_000) {
		fmt.Fprintln(&list, source.Addr())
	}
	few.Run(b, "ban", "203.0.113.1") // the first ban also makes the map
	b.ReportMetric(timed(many, "ban", "--file", many.write(list.String()), "--for", "1h"), "load-ms")
	for _, command := range []string{"ban", "unban"} {
		const rounds = 41
		var withFew, withMany []float64
		for n := range rounds {
			source := fmt.Sprint("198.51.100.", n)
			withFew, withMany = append(withFew, timed(few, command, source)), append(withMany, timed(many, command, source))
		}
		slices.Sort(withFew)
		slices.Sort(withMany)
		b.ReportMetric(withFew[rounds/2], command+"-ms")
		b.ReportMetric(withMany[rounds/2]/withFew[rounds/2], command+"-ratio")
	}
	b.ReportMetric(timed(many, "unban", "--all"), "unban-all-ms")
	b.ReportMetric(0, "ns/op")
}
