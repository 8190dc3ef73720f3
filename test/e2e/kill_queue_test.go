//go:build vm

package e2e_test

import "testing"

// The queue needs fq, and is plumbed in steps of its own. Under emulation
// this takes minutes, so it is run on request:
//
//	test/vm/run 6.1-amd64 -run Plumbing ./test/e2e
func TestKilledWhilePlumbingTheQueueLosesNoPacket(t *testing.T) {
	const queueing, plain = "set minor --algorithm leaky-bucket", "apply before.yaml"
	for name, v := range map[string]victim{
		"install": {command: queueing, reset: []string{plain}},
		"remove":  {command: plain, reset: []string{queueing}},
	} {
		t.Run(name, func(t *testing.T) { newRig(t).killAtEveryStep(v) })
	}
}
