package e2e_test

import (
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func TestCommandsWorkInATimeNamespace(t *testing.T) {
	t.Parallel()
	// No clock may be set below zero, and the machine may have only just booted.
	for _, shift := range []string{"--fork --monotonic 864000 --boottime 864000", "--fork --monotonic -10", "--monotonic 864000"} {
		t.Run(shift, func(t *testing.T) {
			r := newRig(t)
			shifted := func(line string) string {
				cmd := r.server.Command("unshare", strings.Fields("--time "+shift+" "+testbed.Binary(t)+" "+line)...)
				cmd.Env = r.server.Environ()
				result := testbed.Finish(t, cmd)
				if result.Status != 0 {
					t.Fatalf("%s: %+v", line, result)
				}
				return result.Stdout
			}
			wantEnd := func(what string, start, end time.Time) {
				if end.Before(start.Add(time.Hour-time.Second)) || time.Until(end) > time.Hour+time.Second {
					t.Errorf("%s for an hour ends in %s", what, time.Until(end))
				}
			}
			shifted("attach eth0 --rate 1000/s")
			start := time.Now()
			shifted("ban 198.51.100.1 --for 1h")
			var listed []struct{ Until time.Time }
			if r.server.JSON(t, &listed, "bans"); len(listed) != 1 || !strings.Contains(shifted("why 198.51.100.1"), "drop (ban)") {
				t.Fatalf("the bans are %+v", listed)
			}
			wantEnd("a ban", start, listed[0].Until)
			r.wantAdmitted(0, "198.51.100.1", 53)

			shifted("deny 198.51.100.2 --confirm-within 1h")
			var status struct {
				ConfirmBy time.Time `json:"confirm_by"`
			}
			r.server.JSON(t, &status, "status")
			wantEnd("a trial", start, status.ConfirmBy)
			shifted("confirm")

			shifted("drop --from 198.51.100.3 --for 1h")
			r.wantAdmitted(0, "198.51.100.3", 53)
			shifted("drop --from 198.51.100.4 --for 1s")
			shifted("deny 198.51.100.5 --confirm-within 1s")
			testbed.Eventually(t, "the rule and the trial to end", func() bool {
				return strings.HasPrefix(r.run("why 198.51.100.4"), "pass") && strings.HasPrefix(r.run("why 198.51.100.5"), "pass")
			})
		})
	}
}
