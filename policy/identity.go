package policy

import (
	"encoding/json"
	"slices"

	"github.com/xdplimit/xdplimit/policy/lists"
)

// Clone returns a copy that shares only the immutable entries of lists.
func (p *Policy) Clone() *Policy {
	c := *p
	c.AdminPorts = slices.Clone(p.AdminPorts)
	c.Allow, c.Deny = slices.Clone(p.Allow), slices.Clone(p.Deny)
	c.Capacity = cloneLimits(p.Capacity)
	c.Rules = slices.Clone(p.Rules)
	for i := range c.Rules {
		r := &c.Rules[i]
		r.Conditions = r.Clone()
		r.Limits = cloneLimits(r.Limits)
		if r.Ban != nil {
			r.Ban = new(*r.Ban)
		}
	}
	return &c
}

func cloneLimits(limits []Limit) []Limit {
	limits = slices.Clone(limits)
	for i, l := range limits {
		if l.Queue != nil {
			limits[i].Queue = new(*l.Queue)
		}
	}
	return limits
}

// Equal reports whether two policies say the same. It fetches no list.
func (p *Policy) Equal(other *Policy) bool {
	if p == nil || other == nil {
		return p == other
	}
	return p.digest() == other.digest()
}

// Hash returns a short name for what the policy says, the same on every host.
func (p *Policy) Hash() string { return p.digest()[:12] }

func (p *Policy) digest() string {
	canonical := *p
	if len(p.AdminPorts) == 0 {
		canonical.AdminPorts = nil
	}
	stored, _ := json.Marshal(canonical) // plain data always marshals
	return lists.Digest(stored)
}
