package testbed

import "testing"

// Shell runs a script on the host and returns its standard output. It ends the test at the first
// command that fails.
func (h *Host) Shell(t testing.TB, script string) string {
	t.Helper()
	result := Finish(t, h.Command("sh", "-ec", script))
	if result.Status != 0 {
		t.Fatalf("%s: exit status %d\n%s%s", script, result.Status, result.Stdout, result.Stderr)
	}
	return result.Stdout
}
