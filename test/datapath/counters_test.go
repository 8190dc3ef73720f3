package datapath

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

// ledger keeps what the counters should say, by the name of each count.
type ledger struct {
	box  *box
	want map[string]control.Count
}

func newLedger(b *box) *ledger { return &ledger{b, flatten(b.counters())} }

func flatten(c *control.Counters) map[string]control.Count {
	counts := map[string]control.Count{}
	put := func(prefix string, tally control.Tally) {
		counts[prefix+"passed"], counts[prefix+"dropped"], counts[prefix+"observed"] = tally.Passed, tally.Dropped, tally.Observed
		for reason, count := range tally.Reasons {
			counts[prefix+string(reason)] = count
		}
	}
	put("", c.Tally)
	for _, rule := range c.Rules {
		put(rule.Name+" ", rule.Tally)
	}
	return counts
}

func (l *ledger) enter(v control.Verdict, length int) {
	names, prefixes := []string{"passed", string(v.Reason)}, []string{""}
	if v.Drop {
		names[0] = "dropped"
	} else if v.Observed {
		names = append(names, "observed")
	}
	if v.Rule != "" {
		prefixes = append(prefixes, v.Rule+" ")
	}
	for _, prefix := range prefixes {
		for _, name := range names {
			count := l.want[prefix+name]
			l.want[prefix+name] = control.Count{Packets: count.Packets + 1, Bytes: count.Bytes + uint64(length)}
		}
	}
}

// audit compares the totals, and the counts of the rules that are in force.
func (l *ledger) audit() {
	l.box.t.Helper()
	got, want := flatten(l.box.counters()), map[string]control.Count{}
	for name := range got {
		want[name] = l.want[name]
	}
	if diff := cmp.Diff(want, got); diff != "" {
		l.box.t.Fatalf("counters (-want +got):\n%s", diff)
	}
}

func TestCountersNeverGoBackAsRulesComeAndGo(t *testing.T) {
	b := newBox(t)
	b.start("")
	books := newLedger(b)
	for round := range sized(6, 3) { // far more names than there are rows
		text := "rules:\n- {name: lasting, ports: [1000], action: drop}\n"
		for i := 1; i < policy.MaxRules; i++ {
			text += fmt.Sprintf("- {name: round%d-%d, ports: [%d], action: drop, mode: %s}\n", round, i, 1000+i, []string{"enforce", "observe"}[(i+round)%2])
		}
		b.apply(text)
		books.audit()
		for i := range policy.MaxRules + 5 {
			books.enter(b.send(ofLength(udp(client4, uint16(1000+i)), 100+i)), 100+i)
		}
		books.audit()
	}
}
