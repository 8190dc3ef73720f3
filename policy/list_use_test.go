package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAListMustNotContradictItsUse(t *testing.T) {
	dir := t.TempDir()
	load := func(name, text string) error {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Loader{BaseDir: dir}.Load(path)
		return err
	}
	for text, says := range map[string]string{
		"ip,action\n192.0.2.1,unblock\n192.0.2.9,unblock": "allow",
		`[{"ip": "192.0.2.1", "isWhitelisted": true}]`:    "allow",
		"192.0.2.1 OK":                            "allow",
		"allow 192.0.2.1;":                        "allow",
		"deny 192.0.2.1;":                         "deny",
		"192.0.2.1,block\n::1,reject":             "deny",
		"192.0.2.1,block\n192.0.2.9":              "",
		"192.0.2.1 blocked by mistake":            "",
		`{"status": "ok", "data": ["192.0.2.1"]}`: "",
	} {
		_ = load("list", text) // it is no policy
		for _, use := range []string{"allow", "deny"} {
			err := load("policy.yaml", use+": [{file: list, except: [10.0.0.1]}]")
			if refused := says != "" && says != use; refused != (err != nil) || refused && !strings.Contains(err.Error(), "verdict is to "+says) {
				t.Errorf("%s of %q: %v", use, text, err)
			}
			if err := load("policy.yaml", fmt.Sprintf("%s: [{file: list, select: %q}]", use, says)); says != "" && err != nil {
				t.Errorf("%s of %q, selected: %v", use, text, err)
			}
		}
	}
}
