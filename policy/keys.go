package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// section is a kind of map in a policy file.
type section struct {
	place   string // as in "the key belongs ..."
	example string
	keys    []string
}

var (
	topSection = section{"at the top level", "rules: [...]", []string{
		"mode", "admin_ports", "allow", "deny", "capacity", "signatures", "rules",
	}}
	ruleSection = section{"in a rule", "- name: web", slices.Concat(
		[]string{"name"}, conditionKeys(), []string{"priority", "mode", "action", "truncate", "connections", "limits", "ban", "until"},
	)}
	limitSection = section{"in a limit, under \"limits:\"", "{rate: 1000/s}", []string{
		"rate", "per", "burst", "algorithm", "slices", "queue", "sources", "ipv4_prefix", "ipv6_prefix", "labels", "fleet",
	}}
	banSection = section{"under \"ban:\"", "{after: 5000, within: 10s, for: 10m}", []string{"after", "within", "for"}}
	sections   = []section{topSection, ruleSection, limitSection, banSection, payloadSection, partSection}
)

// synonyms are words of other tools that are too far from ours for nearest.
var synonyms = map[string]string{
	"whitelist": "allow", "blacklist": "deny", "blocklist": "deny", "block": "deny",
	"src": "from", "source": "from", "saddr": "from", "dst": "to", "destination": "to", "daddr": "to",
	"sport": "source_ports", "duration": "for", "path": "file",
	"dport": "ports", "len": "length", "size": "length", "hoplimit": "ttl", "flags": "tcp_flags", "frag": "fragment",
	"qname": "dns_name", "domain": "dns_name", "domains": "dns_name", "qtype": "dns_type",
}

// field decodes the value of a key.
type field func(key string, value *node) error

// decode gives each value of a map to the field of its key.
func (s *section) decode(n *node, fields map[string]field) error {
	if n.kind != mapping {
		return lineErrorf(n.line, "%s stands where keys should: write it like %q", n.describe(), s.example)
	}
	seen := map[string]*node{}
	for _, value := range n.items {
		key, known := s.find(value.key)
		switch {
		case !known:
			return &lineError{value.line, s.unknownKey(value.key)}
		case seen[key] != nil:
			return lineErrorf(value.line, "key %q is already on line %d: keep one of them", key, seen[key].line)
		}
		seen[key] = value
		if err := fields[key](key, value); err != nil {
			return at(value, err)
		}
	}
	return nil
}

// at gives an error a node's line, unless it has a nearer one.
func at(n *node, err error) error {
	if _, placed := errors.AsType[*lineError](err); placed || err == nil {
		return err
	}
	return &lineError{n.line, err}
}

func (s *section) find(written string) (key string, ok bool) {
	if i := slices.IndexFunc(s.keys, func(key string) bool { return fold(key) == fold(written) }); i >= 0 {
		return s.keys[i], true
	}
	return "", false
}

func (s *section) unknownKey(written string) error {
	hint := "write " + oneOf(s.keys)
	if key, ok := s.find(synonyms[fold(written)]); ok {
		hint = fmt.Sprintf("the nearest is %q", key)
	} else if key := nearest(written, s.keys); isNear(written, key) {
		hint = fmt.Sprintf("the nearest is %q", key)
	}
	for _, other := range sections {
		if key, ok := other.find(written); ok {
			return fmt.Errorf("key %q belongs %s: move it there, or check its indentation (here, %s)", key, other.place, hint)
		}
	}
	return fmt.Errorf("unknown key %s: %s", quote(written), hint)
}

func (n *node) describe() string {
	switch n.kind {
	case scalar:
		return quote(n.text)
	case sequence:
		return "a list"
	case mapping:
		return "a map"
	default:
		return "nothing"
	}
}

// value is the field of a key that takes one scalar.
func value[T any](target *T, parse func(string) (T, error)) field {
	return func(key string, n *node) (err error) {
		switch n.kind {
		case nothing:
			return fmt.Errorf("%s has no value: give it one, or remove the key", key)
		case scalar:
			if *target, err = parse(n.text); err != nil {
				return fmt.Errorf("%s %w", key, err)
			}
			return nil
		default:
			return fmt.Errorf("%s is given %s: write a single value", key, n.describe())
		}
	}
}

// optional turns a parser into one for a field where nil means not given.
func optional[T any](parse func(string) (T, error)) func(string) (*T, error) {
	return func(text string) (*T, error) {
		v, err := parse(text)
		return &v, err
	}
}

func verbatim(text string) (string, error) { return text, nil }

// items is the field of a key that takes a list, or its only item.
func items(item field) field {
	return func(key string, n *node) error {
		for _, each := range n.list() {
			decode := item
			if each.kind == sequence { // most likely an alias of another list
				decode = items(item)
			}
			if each.kind == nothing {
				return at(each, errEmptyItem)
			}
			if err := decode(key, each); err != nil {
				return at(each, err)
			}
		}
		return nil
	}
}

// values is the field of a key that takes scalars, as a list or with commas.
func values[T any](target *[]T, parse func(string) (T, error)) field {
	var ignored struct{}
	return items(value(&ignored, func(text string) (struct{}, error) {
		for word := range strings.SplitSeq(text, ",") {
			v, err := parse(strings.TrimSpace(word))
			if err != nil {
				return ignored, err
			}
			*target = append(*target, v)
		}
		return ignored, nil
	}))
}
