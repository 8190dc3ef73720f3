package main

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestFormatting(t *testing.T) {
	for _, c := range [][2]string{
		{formatCount(0), "0"},
		{formatCount(0.25), "0.25"},
		{formatCount(10), "10"},
		{formatCount(1000), "1000"},
		{formatCount(12_345), "12.3k"},
		{formatCount(999_600), "1M"},
		{formatBytes(540), "540 B"},
		{formatBytes(100 << 20), "100 MiB"},
		{formatBitRate(1_250_000), "10 Mbit/s"},
		{formatSpan(-time.Second), "0s"},
		{formatSpan(598 * time.Second), "9m58s"},
		{formatSpan(76 * time.Hour), "3d4h"},
		{plural(1, "entry"), "1 entry"},
		{plural(2, "entry"), "2 entries"},
		{oneLine("é\x1b[2J\nnext\u202e\n"), `é\x1b[2J; next\u202e`},
		{wrap(`run "a b c d". Then stop`, 12), "run\n\"a b c d\".\nThen stop"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestEveryCommandHasAManPage(t *testing.T) {
	dir, root := t.TempDir(), newRoot()
	root.SetArgs([]string{"man", dir})
	if status := execute(root); status != 0 {
		t.Fatalf("exit status %d", status)
	}
	for _, cmd := range root.Commands() {
		if _, err := os.Stat(filepath.Join(dir, "xdplimit-"+cmd.Name()+".8")); cmd.IsAvailableCommand() && err != nil {
			t.Error(err)
		}
	}
}
