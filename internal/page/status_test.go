package page

import (
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

func TestStatusSaysWhichRulesTruncate(t *testing.T) {
	for _, truncates := range []bool{false, true} {
		var out strings.Builder
		p := statusPage{StatusReport: &StatusReport{Status: &control.Status{Policy: policy.New()}}, out: &out}
		p.printRule(&policy.Rule{Name: "dns", Truncate: truncates}, control.Tally{})
		if strings.Contains(out.String(), "truncate:") != truncates {
			t.Errorf("truncate is %t, and status has:\n%s", truncates, &out)
		}
	}
}
