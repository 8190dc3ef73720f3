package bench

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// BenchmarkCommands times the real binary from start to exit, beside one that does nothing.
func BenchmarkCommands(b *testing.B) {
	for _, ipv6 := range []bool{false, true} {
		b.Run(fmt.Sprint("ipv6=", ipv6), func(b *testing.B) {
			server, _ := testbed.Pair(b)
			milliseconds := func(args ...string) float64 {
				start := time.Now()
				server.Run(b, args...)
				return time.Since(start).Seconds() * 1000
			}
			set := func() float64 {
				times := make([]float64, rounds)
				for i := range times {
					times[i] = milliseconds("set", "--rate", fmt.Sprint(900-i))
				}
				return median(times)
			}
			var list bytes.Buffer
			for _, entry := range randomAddresses(ipv6) {
				fmt.Fprintln(&list, entry.From())
			}
			file := filepath.Join(b.TempDir(), "million.txt")
			testbed.Check(b, os.WriteFile(file, list.Bytes(), 0o600))

			rules := bytes.NewBufferString("rules:\n")
			for i := range 256 {
				fmt.Fprintf(rules, "  - {name: port%d, ports: [%[1]d], limits: [{per: source, rate: 1000/s}]}\n", 1000+i)
			}
			manyRules := filepath.Join(b.TempDir(), "rules.yaml")
			testbed.Check(b, os.WriteFile(manyRules, rules.Bytes(), 0o600))

			testbed.Binary(b)
			report(b, milliseconds("--version"), "nothing-ms", milliseconds("attach", "eth0", "--rate", "1000/s"), "attach-ms",
				set(), "set-ms", milliseconds("deny", "--file", file), "load-million-ms", set(), "set-with-million-ms",
				milliseconds("apply", "../../examples/game.yaml"), "apply-ms", milliseconds("apply", manyRules), "apply-256-rules-ms",
				milliseconds("status"), "status-ms", milliseconds("why", "198.51.100.1"), "why-ms", milliseconds("history"), "history-ms",
				milliseconds("vouch", "198.51.100.1", "--for", "1m"), "vouch-ms", milliseconds("check", manyRules), "check-ms")
		})
	}
}
