package upgrade

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// The sample was taken from a running limiter, and is never to be edited.
func TestStoredManifestStillOpens(t *testing.T) {
	stored, err := os.ReadFile("testdata/manifest_1.json")
	testbed.Check(t, err)
	var manifest manifest1
	testbed.Check(t, json.Unmarshal(stored, &manifest))
	if got := manifest.Current.Policy.Hash(); got != manifest.Current.Origin.Hash {
		t.Errorf("the policy's hash is now %s, so it would seem to have drifted from %s", got, manifest.Current.Origin.Hash)
	}

	var raw struct {
		Current, Fallback struct{ Policy json.RawMessage }
	}
	testbed.Check(t, json.Unmarshal(stored, &raw))
	for g, was := range map[*generation1][]byte{manifest.Current: raw.Current.Policy, manifest.Fallback: raw.Fallback.Policy} {
		testbed.Check(t, g.Policy.Validate())
		again, err := json.Marshal(g.Policy)
		testbed.Check(t, err)
		var want bytes.Buffer
		testbed.Check(t, json.Compact(&want, was))
		if diff := cmp.Diff(want.String(), string(again)); diff != "" {
			t.Errorf("reading the policy changes it (-stored +read):\n%s", diff)
		}
	}
}
