package policy

import "slices"

// Per says who shares a bucket.
type Per string

// The scopes of a limit. PerHost is that of every capacity limit, and no other.
const (
	PerSource      Per = "source"
	PerSubnet      Per = "subnet"
	PerDestination Per = "destination"
	PerDomain      Per = "domain"
	PerRule        Per = "rule"
	PerHost        Per = "capacity"
)

// Scope is a row of the table of scopes.
type Scope struct {
	Per                    Per
	IPv4Prefix, IPv6Prefix int  // leading bits of the address that pick a bucket; 0 if no address does
	ByDestination          bool // that address is the destination, not the source
	Shared                 bool // sources compete for a bucket, by rank
}

var scopes = []Scope{
	{Per: PerSource, IPv4Prefix: 32, IPv6Prefix: 64},
	{Per: PerSubnet, IPv4Prefix: 24, IPv6Prefix: 48, Shared: true},
	{Per: PerDestination, IPv4Prefix: 32, IPv6Prefix: 64, ByDestination: true, Shared: true},
	{Per: PerDomain, Shared: true},
	{Per: PerRule, Shared: true},
	{Per: PerHost, Shared: true},
}

// Scope returns the scope's row, or the zero Scope if there is none.
func (p Per) Scope() Scope {
	if i := slices.IndexFunc(scopes, func(s Scope) bool { return s.Per == p }); i >= 0 {
		return scopes[i]
	}
	return Scope{}
}

// HasTable reports whether the scope has a bucket for each prefix or domain, not a single one.
func (s Scope) HasTable() bool { return s.IPv4Prefix != 0 || s.Per == PerDomain }

// Pers returns every scope, from the narrowest to the widest.
func Pers() (pers []Per) {
	for _, s := range scopes {
		pers = append(pers, s.Per)
	}
	return pers
}

var rulePers = slices.DeleteFunc(Pers(), func(p Per) bool { return p == PerHost })

// ParsePer reads the name of a scope.
func ParsePer(text string) (Per, error) { return parseWord(text, Pers()) }
