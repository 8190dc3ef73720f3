package policy

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"go4.org/netipx"
)

// decoder turns the nodes of a policy file into a Policy.
type decoder struct {
	baseDir string
	files   map[string]Part // each is read once
	entries int
}

func (d *decoder) policy(n *node, p *Policy) error {
	if n.kind == nothing {
		return nil
	}
	return topSection.decode(n, map[string]field{
		"mode":        value(&p.Mode, ParseMode),
		"admin_ports": adminPorts(p),
		"allow":       d.list(&p.Allow),
		"deny":        d.list(&p.Deny),
		"capacity":    limits(&p.Capacity, PerHost),
		"rules": items(func(_ string, n *node) error {
			if len(p.Rules) == MaxRules {
				return fmt.Errorf("there are too many rules: keep at most %d", MaxRules)
			}
			p.Rules = append(p.Rules, Rule{Priority: Normal})
			return d.rule(n, &p.Rules[len(p.Rules)-1])
		}),
	})
}

func adminPorts(p *Policy) field {
	return func(key string, n *node) error {
		if n.kind == nothing {
			return errors.New("admin_ports has no value: write [22], or [] for none")
		}
		p.AdminPorts = []PortRange{}
		return values(&p.AdminPorts, ParsePortRange)(key, n)
	}
}

func (d *decoder) rule(n *node, r *Rule) error {
	var protocols [][]int
	err := ruleSection.decode(n, map[string]field{
		"name":         value(&r.Name, verbatim),
		"protocol":     condition(&protocols, values(&protocols, ParseProtocol)),
		"ports":        condition(&r.Ports, values(&r.Ports, ParsePortRange)),
		"source_ports": condition(&r.SourcePorts, values(&r.SourcePorts, ParsePortRange)),
		"from":         condition(&r.From, d.list(&r.From)),
		"to":           condition(&r.To, d.list(&r.To)),
		"syn":          value(&r.SYN, parseBool),
		"priority":     value(&r.Priority, ParsePriority),
		"mode":         value(&r.Mode, ParseMode),
		"action":       value(&r.Drop, parseAction),
		"limits":       limits(&r.Limits, PerSource),
		"ban":          ban(r),
	})
	r.Protocols = slices.Concat(protocols...)
	return err
}

func parseAction(text string) (drop bool, err error) {
	if fold(text) != "drop" {
		return false, fmt.Errorf("%s is unknown: write drop, or remove the key to pass what is within the limits", quote(text))
	}
	return true, nil
}

func limits(target *[]Limit, per Per) field {
	return items(func(_ string, n *node) error {
		if len(*target) == MaxLimitsPerRule {
			return fmt.Errorf("there are too many limits here: keep at most %d", MaxLimitsPerRule)
		}
		*target = append(*target, Limit{Per: per, Algorithm: TokenBucket})
		return limit(n, &(*target)[len(*target)-1])
	})
}

func limit(n *node, l *Limit) error {
	if n.kind == scalar {
		return value(&l.Rate, ParseRate)("rate", n)
	}
	parsePer := func(text string) (Per, error) { return parseWord(text, rulePers) }
	if l.Per == PerHost {
		parsePer = func(text string) (Per, error) {
			return "", fmt.Errorf("%s has no place in capacity, which is one bucket for the host: remove it, or move the limit into a rule",
				quote(text))
		}
	}
	var burst, queue *Amount
	err := limitSection.decode(n, map[string]field{
		"rate":        value(&l.Rate, ParseRate),
		"per":         value(&l.Per, parsePer),
		"burst":       value(&burst, optional(ParseAmount)),
		"algorithm":   value(&l.Algorithm, ParseAlgorithm),
		"slices":      value(&l.Slices, ParseCount),
		"queue":       value(&queue, optional(ParseAmount)),
		"sources":     value(&l.Sources, ParseCount),
		"ipv4_prefix": value(&l.IPv4Prefix, parsePrefixLength),
		"ipv6_prefix": value(&l.IPv6Prefix, parsePrefixLength),
		"fleet":       value(&l.Fleet, parseBool),
	})
	if err != nil {
		return err
	}
	if err := l.setAmounts(burst, queue); err != nil {
		return &lineError{n.lineOf(err), err}
	}
	return nil
}

func parsePrefixLength(text string) (int, error) { return ParseCount(strings.TrimPrefix(text, "/")) }

func ban(r *Rule) field {
	return func(_ string, n *node) error {
		var after int
		r.Ban = &Ban{}
		err := banSection.decode(n, map[string]field{
			"after":  value(&after, ParseCount),
			"within": value(&r.Ban.Within, ParseDuration),
			"for":    value(&r.Ban.For, ParseDuration),
		})
		r.Ban.After = uint32(after)
		return err
	}
}

func (d *decoder) list(target *List) field {
	return func(key string, n *node) error {
		var inline []netipx.IPRange
		address := values(&inline, d.address)
		err := items(func(key string, item *node) error {
			if item.kind == mapping {
				return d.part(item, target)
			}
			return address(key, item)
		})(key, n)
		if err != nil {
			return err
		}
		return cmp.Or(d.count(len(inline)), target.Add(inline))
	}
}

func (d *decoder) address(text string) (netipx.IPRange, error) {
	entry, err := ParseRange(text)
	if err != nil && (isRegular(text) || isRegular(filepath.Join(d.baseDir, text))) {
		err = fmt.Errorf("%s is a file, not an address: write %s", quote(text), quote("- file: "+text))
	}
	return entry, err
}

// part reads "file: PATH". With entries beside it, as Format prints for a file
// that has changed, those stand in for the file.
func (d *decoder) part(n *node, list *List) error {
	var path, entries string
	err := partSection.decode(n, map[string]field{"file": value(&path, verbatim), "entries": value(&entries, verbatim)})
	if err != nil {
		return err
	}
	if path != "" && !filepath.IsAbs(path) {
		if path, err = filepath.Abs(filepath.Join(d.baseDir, path)); err != nil {
			return err
		}
	}
	part := Part{File: path}
	switch {
	case n.child("entries") != nil:
		part.Addresses, err = ReadList(strings.NewReader(entries), "entries")
	case path == "":
		err = errors.New("file is empty: write the path of a list")
	default:
		part, err = d.file(path)
	}
	if err != nil {
		return err
	}
	return cmp.Or(d.count(part.Addresses.Count), list.Put(part))
}

func (d *decoder) file(path string) (Part, error) {
	if part, ok := d.files[path]; ok {
		return part, nil
	}
	part, err := loadRegularList(path)
	d.files[path] = part
	return part, err
}

// count stops the reading of lists as soon as they are too long.
func (d *decoder) count(entries int) error {
	if d.entries += entries; d.entries > MaxListEntries {
		return errTooManyEntries
	}
	return nil
}
