package main

import (
	"testing"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/policy"
)

func TestSwitchesInTheEnvironment(t *testing.T) {
	for text, want := range map[string]string{"off": "false", "No": "false", "0": "false", "ON": "true", "yes": "true", "true": "true"} {
		t.Setenv("XDPLIMIT_FORCE", text)
		cmd := newAgentCommand()
		testbed.Check(t, readEnvironment(cmd))
		if got := cmd.Flag("force").Value.String(); got != want {
			t.Errorf("%q is read as %s", text, got)
		}
	}
	t.Setenv("XDPLIMIT_FORCE", "maybe")
	if err := readEnvironment(newAgentCommand()); !policy.IsInvalid(err) {
		t.Errorf("maybe gives %v", err)
	}
}
