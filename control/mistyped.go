package control

import (
	"go4.org/netipx"
)

// MayKeepAllowing reports whether a policy file may put a prefix that looks mistyped on the allow list. It may if
// that changes nothing, or if there is no live policy to stay with, because a stored file must not leave the host unfiltered at boot.
func MayKeepAllowing(bpffs string, entry netipx.IPRange) bool {
	l, err := Open(bpffs)
	if err != nil {
		return true
	}
	defer l.Close()
	live, err := l.Policy()
	return err != nil || live.Allow.Holds(entry)
}
