package page

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/history"
	"github.com/xdplimit/xdplimit/internal/base/printable"
	"github.com/xdplimit/xdplimit/loader/probe"
)

// History writes the page of "history", with a line for each thing that a record tells.
func History(out io.Writer, records []*history.Record) {
	rows := [][]string{{"WHEN", "WHO", "WHAT"}}
	for _, r := range records {
		for _, what := range describeRecord(r) {
			rows = append(rows, []string{r.Time.Local().Format(time.DateTime), Safe(describeWho(r)), Safe(what)})
		}
	}
	table(out, "", rows)
}

func describeWho(r *history.Record) string {
	switch who := r.By; {
	case r.Rule != "":
		return "rule " + r.Rule
	case r.Kind == history.Rollback:
		return "the limiter"
	case who.Via != "":
		return who.Via
	case who.Parent != "":
		return fmt.Sprintf("%s (%s, from %s)", who.User, who.Program, who.Parent)
	default:
		return fmt.Sprintf("%s (%s)", who.User, who.Program)
	}
}

func describeRecord(r *history.Record) (lines []string) {
	switch r.Kind {
	case history.Start:
		lines = []string{"started the limiter"}
	case history.Stop:
		lines = []string{"stopped the limiter, which ended the policy and all bans"}
	case history.Confirm:
		lines = []string{"confirmed the last change"}
	case history.Rollback:
		lines = []string{"rolled back the last change, which was not confirmed in time"}
	case history.Banned:
		lines = []string{"banned " + describeTerms(r)}
	case history.Vouched:
		lines = []string{"vouched for " + describeTerms(r)}
	case history.Unvouched:
		lines = []string{"ended the vouches for " + describeSources(r.Bans, len(r.Bans), nil)}
	case history.Lifted:
		lines = []string{fmt.Sprintf("unbanned %s, which lifted %s", describeSources(r.Bans, len(r.Bans), nil), Plural(r.Count, "ban"))}
	case history.Restore:
		if lines = []string{"restored " + Plural(r.Count, "ban")}; len(r.Bans) > 0 {
			lines[0] += ", but the lock-out guard refused " + describeSources(r.Bans, len(r.Bans), nil)
		}
	default:
	}
	for _, change := range r.Changes {
		lines = append(lines, change.String())
	}
	for i := range lines {
		if r.Forced {
			lines[i] += " (forced)"
		}
		if !r.ConfirmBy.IsZero() {
			lines[i] += " (to confirm within " + Span(r.ConfirmBy.Sub(r.Time)) + ")"
		}
	}
	return lines
}

func describeTerms(r *history.Record) string {
	if len(r.Bans) == 0 {
		return Plural(r.Count, "source")
	}
	return describeSources(r.Bans, r.Count, func(b history.Ban) string {
		if b.Until.IsZero() {
			return " with no end"
		}
		return " for " + Span(b.Until.Sub(r.Time))
	})
}

// MostSources is how many sources of one record the page names. Give it one more, so that it can tell that there are more.
const MostSources = 5

// describeSources says a length and tag once for neighbours that share them.
func describeSources(bans []history.Ban, count int, length func(history.Ban) string) string {
	terms := func(b history.Ban) (text string) {
		if length != nil {
			text = length(b)
		}
		if b.Tag != "" {
			text += " (tag " + b.Tag + ")"
		}
		return text
	}
	named := bans[:min(len(bans), MostSources)]
	words := make([]string, len(named))
	for i, ban := range named {
		if words[i] = printable.Source(ban.Source); i == len(named)-1 || terms(ban) != terms(named[i+1]) {
			words[i] += terms(ban)
		}
	}
	switch text := strings.Join(words, ", "); {
	case count <= len(named):
		return text
	case length == nil:
		return text + ", and more"
	default:
		return text + ", and " + Count(count-len(named)) + " more"
	}
}

func adviseOnSaved(s control.Saved) []string {
	advice := make([]string, 4)
	if s.Copy != "" {
		advice[0] = fmt.Sprintf(`The policy had changes by hand, which ended with a reboot. To bring them back, run "xdplimit apply %s". `+
			`To forget them, delete that file.`, probe.Word(s.Copy))
	}
	if s.Waiting > 0 {
		advice[1] = fmt.Sprintf("The agent restores %s from before the reboot, once it runs.", Plural(s.Waiting, "ban"))
	}
	if s.Damage != "" {
		advice[2] = "Some of what was saved before the reboot is lost: " + OneLine(s.Damage) + "."
	}
	if s.Failure != "" {
		advice[3] = "The history cannot be written, so a reboot would lose the latest bans and unbans: " + OneLine(s.Failure) + "."
	}
	return slices.DeleteFunc(advice, func(text string) bool { return text == "" })
}
