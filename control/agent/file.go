package agent

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/policy"
)

type policyFile struct {
	path, digest string
	policy       *policy.Policy
}

// readPolicyFile takes the digest first, so that an edit meanwhile counts as a change.
func readPolicyFile(path string) (*policyFile, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, policy.Invalidf("%s is not a regular file: the agent needs one that it can read again", path)
	}
	digest := digestOf(path)
	p, err := policy.Load(path, "")
	if err != nil {
		return nil, err
	}
	return &policyFile{path, digest, p}, nil
}

// digestOf is empty for a file that cannot be read; loading it will say why.
func digestOf(path string) string {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, io.LimitReader(file, policy.MaxFileSize+1)); err != nil {
		return ""
	}
	return hex.EncodeToString(sum.Sum(nil))
}

func (f *policyFile) remember(limiter *control.Limiter) error {
	return limiter.EditApplied(func(applied *control.Applied) {
		*applied = control.Applied{Path: f.path, Hash: f.policy.Hash(), Agents: true, Digest: f.digest}
	})
}

// claimFile says whether the last file applied is this agent's, for it may have been told another.
func (a *agent) claimFile() error {
	return a.limiter.EditApplied(func(applied *control.Applied) {
		applied.Agents = a.PolicyFile != "" && applied.Path == a.PolicyFile
	})
}

// fileChanged reports whether the policy file has changed since it was last applied, by the
// agent or by hand. So a restart does not bring back a change that was undone.
func (a *agent) fileChanged() bool {
	last := a.limiter.Applied()
	var info unix.Stat_t
	if last.Path != a.PolicyFile || unix.Stat(a.PolicyFile, &info) != nil {
		return true
	}
	return time.Unix(info.Ctim.Unix()).After(last.Time) && (last.Digest == "" || last.Digest != digestOf(a.PolicyFile))
}

func (a *agent) fileOptions() control.Options {
	options := a.options()
	options.Origin = &control.Origin{Kind: control.FromFile, Name: a.PolicyFile}
	return options
}

func (a *agent) applyFile() error {
	file, err := readPolicyFile(a.PolicyFile)
	if err != nil {
		return err
	}
	limiter, err := control.Open(a.BPFFS) // the agent's own handle would keep the lists alive
	if err != nil {
		return err
	}
	defer limiter.Close()
	outcome, err := limiter.Apply(file.policy, a.fileOptions())
	if err != nil {
		return reword(err)
	}
	a.Log.Info("applied the policy file", "file", a.PolicyFile, "changed", outcome.Changed)
	return file.remember(limiter)
}
