package worlds

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// Promise is a kind of bar.
type Promise string

// The promises.
const (
	Calm      Promise = "calm"    // with no flood, the limiter drops nothing
	Known     Promise = "steady"  // steady clients and open connections keep 99.5%
	FromOnset Promise = "onset"   // and do so in the flood's first second
	Differs   Promise = "differs" // others keep 95% if the flood differs from them
	EvenShare Promise = "even"    // or else half of an even share of what the steady ones leave
	OwnBar    Promise = "named"   // a world's own bar
)

// Promises lists them all.
var Promises = []Promise{Calm, Known, FromOnset, Differs, EvenShare, OwnBar}

// Verdict compares what some clients kept with a bar.
type Verdict struct {
	Who     string
	Promise Promise
	Why     string // how the flood differs
	Kept    Share
	Least   float64
}

// Missed forgives one loss, which in a small class is more than any bar allows.
func (v Verdict) Missed() bool {
	if v.Promise == Calm {
		return v.Kept.Good < v.Kept.All
	}
	return float64(v.Kept.Good+1) < v.Least*float64(v.Kept.All)
}

func (v Verdict) String() string {
	return fmt.Sprintf("%s kept %s%% (%d of %d), want %s%% (%s)", v.Who, percent(v.Kept.Ratio()), v.Kept.Good, v.Kept.All,
		percent(v.Least), strings.TrimSpace(string(v.Promise)+" "+v.Why))
}

// Result is a world that was played with the limiter and with none.
type Result struct {
	World         *World
	Limited, Bare *Outcome
}

// Verdicts holds the limiter to every bar that applies.
func (r *Result) Verdicts() (all []Verdict) {
	w := r.World
	if w.Flood == nil {
		return []Verdict{{Who: "all", Promise: Calm, Kept: Share{r.Limited.Played - r.Limited.Refused, r.Limited.Played}, Least: 1}}
	}
	for i := range w.Classes {
		all = append(all, r.verdictsOf(i)...)
	}
	// A small server's minor service may have too little load for one client of a class.
	all = slices.DeleteFunc(all, func(v Verdict) bool { return v.Kept.All == 0 })
	for _, bar := range w.Bars {
		v := Verdict{Who: strings.Join(bar.Classes, "+"), Promise: OwnBar, Least: bar.Least}
		for _, name := range bar.Classes {
			v.Kept = v.Kept.plus(r.Limited.Classes[slices.IndexFunc(w.Classes, func(c Class) bool { return c.Name == name })].Kept)
		}
		all = append(all, v)
	}
	return all
}

func (r *Result) verdictsOf(i int) []Verdict {
	w, c, score := r.World, &r.World.Classes[i], &r.Limited.Classes[i]
	if w.isSteady(c) {
		return []Verdict{{c.Name, Known, "", score.Kept, 0.995}, {c.Name, FromOnset, "", score.Onset, 0.995}}
	}
	all := []Verdict{{c.Name, Differs, strings.Join(w.differences(c), ","), score.Kept, 0.95}}
	if all[0].Why == "" {
		all[0].Promise, all[0].Least = EvenShare, r.evenShare()/2
		if c.keptAt != nil {
			all[0].Least = c.keptAt(all[0].Least)
		}
	}
	if w.Prompt {
		all = append(all, Verdict{c.Name, OwnBar, "promptly", score.Usable, whole})
	}
	return all
}

// isSteady reports whether the limiter has had the chance to know a class.
func (w *World) isSteady(c *Class) bool {
	return c.Standing == Open || c.Standing == Steady && w.Late == 0
}

// differences lists what tells the flood from a class, by the way the world was made.
func (w *World) differences(c *Class) (found []string) {
	f := w.Flood
	note := func(name string, differs bool) {
		if differs {
			found = append(found, name)
		}
	}
	note("prefix", f.From.Prefixes > 0)
	if w.Late > 0 {
		return found // all else is a difference from calm, which the limiter has not seen
	}
	// A SYN has no payload, so that of a bot looks like any other.
	plainSYN := f.Service.TCP && !f.ACK && f.Bots > 0
	note("port", f.Service != c.Service)
	note("shape", f.Service == c.Service && (f.ACK || !f.Lookalike && !plainSYN))
	note("pace", w.differsInPace(c))
	note("history", f.differsInHistory(c))
	return found
}

// differsInHistory reports whether calm showed the class and not the flood, or showed nearly every bot and not the class.
func (f *Flood) differsInHistory(c *Class) bool {
	const often = 5 // packets
	up := f.WarmUp
	if up.Rate == 0 || up.Service != c.Service {
		return c.Standing == Seen
	}
	return c.Standing == New && up.Rate*up.Length.Seconds() >= often
}

// differsInPace asks for a factor of four between the rates of single sources.
func (w *World) differsInPace(c *Class) bool {
	const factor, session = 4, 10
	f, pace := w.Flood, w.Flood.pace(w.Capacity)
	if f.Bots == 0 && c.pace.least >= session {
		return true // a forged source sends two packets at most
	}
	if f.Timing == Ramp && f.Bots > 0 {
		pace.least /= f.Size // it overloads the server from about this rate on
	}
	return pace.most*factor <= c.pace.least || pace.least >= c.pace.most*factor
}

// evenShare is what each packet would get of the capacity that steady clients leave, at the flood's peak.
func (r *Result) evenShare() float64 {
	w := r.World
	left, wanted := float64(w.Capacity), w.Flood.Size*float64(w.Capacity)
	for i := range w.Classes {
		rate := float64(r.Limited.Classes[i].Packets.All) / (w.Length - w.Late).Seconds()
		if w.isSteady(&w.Classes[i]) {
			left -= rate
		} else {
			wanted += rate
		}
	}
	return min(max(left, 0)/wanted, 1)
}

// Worse lists the classes that kept less than with no limiter, by more than a point and more than chance explains.
func (r *Result) Worse() (classes []int) {
	for i := range r.World.Classes {
		limited, bare := r.Limited.Classes[i].Kept, r.Bare.Classes[i].Kept.Ratio()
		if noise := 2 * math.Sqrt(2*bare*(1-bare)/float64(max(limited.All, 1))); limited.Ratio() < bare-max(noise, 0.01) {
			classes = append(classes, i)
		}
	}
	return classes
}
