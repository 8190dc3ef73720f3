package testbed

import (
	"strings"
	"testing"
)

// Exec runs commands on the host and returns their standard output. It ends the test at the first
// that fails. Each is split at spaces, with no shell: the VM's would prefer its own ip and tc.
func (h *Host) Exec(t testing.TB, commands ...string) (output string) {
	t.Helper()
	for _, command := range commands {
		words := strings.Fields(command)
		result := Finish(t, h.Command(words[0], words[1:]...))
		if result.Status != 0 {
			t.Fatalf("%s: exit status %d\n%s%s", command, result.Status, result.Stdout, result.Stderr)
		}
		output += result.Stdout
	}
	return output
}
