package page

import (
	"strings"
	"testing"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

// Advice gets pasted into a root shell, and an interface's name may hold nearly anything.
func TestAdviceQuotesAnInterfaceForTheShell(t *testing.T) {
	advice := advise(&control.Status{Policy: policy.New(), Outdated: true, Interfaces: []control.Interface{{Name: "a;b", Gone: true}}}, nil)
	if text := strings.Join(advice, "\n"); strings.Count(text, `"xdplimit attach 'a;b'"`) != 2 {
		t.Errorf("want the name quoted in both commands of:\n%s", text)
	}
}
