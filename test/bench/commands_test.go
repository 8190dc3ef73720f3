package bench

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// everyCommand is a day's work, in order. Capitals stand for files.
var everyCommand = []string{
	"version", "doctor eth0", "check RULES", "attach eth0 --rate 1000/s", "set --rate 900/s", "apply ../../examples/game.yaml", "drop --protocol udp --ports 19", "apply RULES",
	"deny --file LIST", "set port1000 --rate 900/s", "deny 198.51.100.9", "deny --remove 198.51.100.9", "allow 198.51.100.10", "refresh", "policy",
	"set --capacity 1M/s --confirm-within 1m", "confirm", "shed low", "shed off",
	"ban --file LIST --force", "ban 198.51.100.11", "unban 198.51.100.11", "bans", "bans --json", "vouch --file LIST", "vouch 198.51.100.1",
	"status", "status --json", "why 198.51.100.1", "why 198.51.100.1 --at 1s-ago", "history", "history 198.51.100.11", "incidents",
	"top --once --window 1s", "unban --all", "attach eth0", "detach",
}

// BenchmarkCommands times the real binary from start to exit, with few rules and addresses and with very many.
func BenchmarkCommands(b *testing.B) {
	for _, size := range []struct {
		rules, addresses int
		ipv6             bool
	}{{2, 100, false}, {256, 999_000, false}, {256, 999_000, true}} {
		b.Run(fmt.Sprintf("rules=%d/addresses=%d/ipv6=%t", size.rules, size.addresses, size.ipv6), func(b *testing.B) {
			server, _ := testbed.Pair(b)
			files := strings.NewReplacer("RULES", writeRules(b, size.rules), "LIST", writeList(b, size.addresses, size.ipv6), "1s-ago", "1s ago")
			testbed.Binary(b)
			for _, command := range everyCommand {
				words := strings.Fields(command)
				for i := range words {
					words[i] = files.Replace(words[i])
				}
				start := time.Now()
				server.Run(b, words...)
				fmt.Printf("%6d ms  %s\n", time.Since(start).Milliseconds(), command)
			}
			report(b)
		})
	}
}

func writeFile(b *testing.B, name string, text *bytes.Buffer) string {
	path := filepath.Join(b.TempDir(), name)
	testbed.Check(b, os.WriteFile(path, text.Bytes(), 0o600))
	return path
}

func writeList(b *testing.B, count int, ipv6 bool) string {
	var list bytes.Buffer
	for _, entry := range randomAddresses(ipv6)[:count] {
		fmt.Fprintln(&list, entry.From())
	}
	return writeFile(b, "list.txt", &list)
}

func writeRules(b *testing.B, count int) string {
	rules := bytes.NewBufferString("rules:\n")
	for i := range count {
		fmt.Fprintf(rules, "  - {name: port%d, ports: [%[1]d], limits: [{per: source, rate: 1000/s}]}\n", 1000+i)
	}
	return writeFile(b, "rules.yaml", rules)
}
