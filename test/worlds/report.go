package worlds

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// percent rounds down, so that only what is whole reads 100.
func percent(ratio float64) string {
	if ratio >= 0.9 {
		return fmt.Sprint(math.Floor(1000*ratio+1e-9) / 10)
	}
	return fmt.Sprint(math.Floor(100*ratio + 1e-9))
}

// String gives the result in one line. See the package's comment.
func (r *Result) String() string {
	parts, verdicts, worse := []string{r.World.Name + ": " + r.World.String()}, r.Verdicts(), r.Worse()
	for i, c := range r.World.Classes {
		limited, bare := &r.Limited.Classes[i], &r.Bare.Classes[i]
		if bare.Kept.All == 0 {
			continue
		}
		text := fmt.Sprintf("%s %s/%s", c.Name, percent(limited.Kept.Ratio()), percent(bare.Kept.Ratio()))
		if limited.Usable.All > 0 {
			text += fmt.Sprintf(" u%s/%s", percent(limited.Usable.Ratio()), percent(bare.Usable.Ratio()))
		}
		verdicts = slices.DeleteFunc(verdicts, func(v Verdict) bool {
			if v.Who == c.Name {
				text += v.mark()
			}
			return v.Who == c.Name
		})
		if slices.Contains(worse, i) {
			text += " WORSE"
		}
		parts = append(parts, text)
	}
	for _, v := range verdicts {
		parts = append(parts, v.Who+" "+percent(v.Kept.Ratio())+v.mark())
	}
	return strings.Join(parts, " | ")
}

// mark leaves out the bars of steady clients while they are met.
func (v Verdict) mark() string {
	text := " ≥" + percent(v.Least)
	switch {
	case (v.Promise == Known || v.Promise == FromOnset) && !v.Missed():
		return ""
	case v.Promise == FromOnset:
		text = " onset " + percent(v.Kept.Ratio())
	case v.Why != "":
		text += "(" + v.Why + ")"
	}
	if v.Missed() {
		text += " MISS"
	}
	return text
}

// Timeline gives the packets that were served and sent behind the limiter, for each of the last 60 seconds.
func (r *Result) Timeline() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprint(table, "second\t")
	for _, c := range r.World.Classes {
		fmt.Fprint(table, c.Name, "\t")
	}
	fmt.Fprintln(table, "flood\trefused\toverflowed\t")
	end := int(r.World.end() / time.Second)
	for s := max(end-60, 0); s < end; s++ {
		fmt.Fprint(table, s-int(r.World.Calm/time.Second), "\t")
		for _, score := range append(slices.Clip(r.Limited.Classes), r.Limited.Flood) {
			fmt.Fprintf(table, "%d/%d\t", score.Seconds[s].Good, score.Seconds[s].All)
		}
		fmt.Fprintf(table, "%d\t%d\t\n", r.Limited.Seconds[s].Refused, r.Limited.Seconds[s].Overflowed)
	}
	table.Flush()
	return text.String()
}

// Summary says how often each promise was kept, what each class kept on average, and who did worse than with no limiter.
func Summary(results []*Result) string {
	var text strings.Builder
	met, kept := map[Promise]Share{}, map[Promise]float64{}
	var clean Share
	var missed []string
	for _, r := range results {
		verdicts := r.Verdicts()
		for _, v := range verdicts {
			s := met[v.Promise]
			s.count(!v.Missed())
			met[v.Promise], kept[v.Promise] = s, kept[v.Promise]+v.Kept.Ratio()
		}
		misses := slices.ContainsFunc(verdicts, Verdict.Missed)
		if clean.count(!misses); misses {
			missed = append(missed, r.World.Name)
		}
	}
	fmt.Fprintf(&text, "%d of %d worlds meet every bar. Missed in: %s\n", clean.Good, clean.All, strings.Join(missed, ","))
	for _, p := range Promises {
		if s := met[p]; s.All > 0 {
			fmt.Fprintf(&text, "  %-8s %d of %d bars met, %s%% kept on average\n", p, s.Good, s.All, percent(kept[p]/float64(s.All)))
		}
	}
	return text.String() + averages(results) + worseOff(results)
}

func averages(results []*Result) string {
	type sums struct{ worlds, kept, bare, usable, bareUsable float64 }
	var names []string
	byName := map[string]sums{}
	for _, r := range results {
		for i, c := range r.World.Classes {
			if r.World.Flood == nil || r.Bare.Classes[i].Kept.All == 0 {
				continue
			}
			s, limited, bare := byName[c.Name], &r.Limited.Classes[i], &r.Bare.Classes[i]
			if s.worlds == 0 {
				names = append(names, c.Name)
			}
			s.worlds, s.kept, s.bare = s.worlds+1, s.kept+limited.Kept.Ratio(), s.bare+bare.Kept.Ratio()
			if limited.Usable.All > 0 {
				s.usable, s.bareUsable = s.usable+limited.Usable.Ratio(), s.bareUsable+bare.Usable.Ratio()
			}
			byName[c.Name] = s
		}
	}
	slices.Sort(names)
	text := "On average in a flood:"
	for _, name := range names {
		s := byName[name]
		text += fmt.Sprintf(" | %s %s/%s", name, percent(s.kept/s.worlds), percent(s.bare/s.worlds))
		if s.usable+s.bareUsable > 0 {
			text += fmt.Sprintf(" u%s/%s", percent(s.usable/s.worlds), percent(s.bareUsable/s.worlds))
		}
	}
	return text + "\n"
}

func worseOff(results []*Result) string {
	var lines []string
	for _, r := range results {
		var classes []string
		for _, i := range r.Worse() {
			classes = append(classes, fmt.Sprintf("%s %s/%s (%s)", r.World.Classes[i].Name,
				percent(r.Limited.Classes[i].Kept.Ratio()), percent(r.Bare.Classes[i].Kept.Ratio()), r.World.reason(&r.World.Classes[i])))
		}
		if classes != nil {
			lines = append(lines, "  "+r.World.Name+": "+strings.Join(classes, ", ")+"\n")
		}
	}
	return fmt.Sprintf("Worse than with no limiter in %d worlds:\n%s", len(lines), strings.Join(lines, ""))
}

// reason says whether a class has cause to do worse than with no limiter.
func (w *World) reason(c *Class) string {
	switch {
	case w.Flood == nil || w.isSteady(c):
		return "no cause"
	case w.differences(c) != nil:
		return "though the flood differs in " + strings.Join(w.differences(c), ", ")
	case w.Late > 0:
		return "no calm was seen"
	}
	return "like the flood, and known clients go first"
}
