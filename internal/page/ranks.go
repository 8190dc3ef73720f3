package page

import (
	"fmt"
	"slices"

	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/maps"
)

// ranksIn returns the ranks that have figures, from the first served to the last.
func ranksIn[T any](figures map[maps.Rank]T) []maps.Rank {
	return slices.DeleteFunc(slices.Clone(maps.Ranks), func(rank maps.Rank) bool {
		_, has := figures[rank]
		return !has
	})
}

// printRanks says how each rank has fared in the shared buckets, and what became of SYN cookies.
func (p *statusPage) printRanks(pressure *maps.Pressure, cookies uint64) {
	if len(pressure.Ranks) > 0 {
		fmt.Fprintf(p.out, "\n%s\n", p.colour.Bold("in shared buckets, by rank:"))
	}
	for _, rank := range ranksIn(pressure.Ranks) {
		o := pressure.Ranks[rank]
		all := o.Admitted + o.Refused
		p.field(rank, fmt.Sprintf("%s of %s admitted", printable.Percent(float64(o.Admitted), float64(all)), Plural(all, "packet")))
	}
	if cookies > 0 {
		p.field("SYN cookies", fmt.Sprintf("%s sent, %s came back", Count(cookies), Count(pressure.CookiesBack)))
	}
}

// rankLine is top's line on the same, or none while every rank is admitted.
func (p *topPage) rankLine() []string {
	refused := 0.0
	text := Join(ranksIn(p.Ranks), func(rank maps.Rank) string {
		r := p.Ranks[rank]
		refused += r.Refused
		return fmt.Sprintf("%s %s of %s", rank, printable.Percent(r.Admitted, r.Admitted+r.Refused), Count(r.Admitted+r.Refused))
	})
	if p.CookiesBack > 0 {
		text += ", cookies back " + Count(p.CookiesBack)
	}
	if refused == 0 {
		return nil
	}
	return []string{"admitted " + text}
}
