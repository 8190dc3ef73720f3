// Package probe says whether this kernel and its interfaces can run the
// limiter, and what to change if not. Attaching and the doctor command share
// its checks, so that both give the same advice.
package probe

import (
	"errors"
	"fmt"
	"strings"
)

// Fault is something in the limiter's way, with what mends it.
type Fault struct {
	Problem string
	Remedy  string // empty if nothing on this host mends it
}

func (f *Fault) Error() string {
	if f.Remedy == "" {
		return f.Problem
	}
	return f.Problem + ": " + f.Remedy
}

// Run words a shell command as a remedy.
func Run(format string, args ...any) string {
	return `run "` + fmt.Sprintf(format, args...) + `"`
}

// Word quotes a name for a shell. The kernel lets an interface's name hold
// nearly any character, and remedies get pasted into a root shell.
func Word(name string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/@"
	if strings.Trim(name, plain) == "" {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}

// asFault returns the fault that err is, or one without a remedy.
func asFault(err error) *Fault {
	if fault, ok := errors.AsType[*Fault](err); ok {
		return fault
	}
	return &Fault{Problem: err.Error()}
}
