package main

import (
	"os"
	"path/filepath"
	"testing"
)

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
