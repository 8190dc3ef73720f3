package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

func (d *decoder) policy(n *node, p *Policy) error {
	if n.kind == nothing {
		return nil
	}
	return topSection.decode(n, map[string]field{
		"mode":        value(&p.Mode, ParseMode),
		"admin_ports": adminPorts(p),
		"allow":       d.allowList(&p.Allow),
		"deny":        d.list(&p.Deny),
		"capacity":    capacity(p),
		"signatures":  value(&p.SignaturesOff, ParseSignatures),
		"rules": items(func(_ string, n *node) error {
			if len(p.Rules) == MaxRules {
				return fmt.Errorf("there are too many rules: keep at most %d", MaxRules)
			}
			p.Rules = append(p.Rules, Rule{Priority: Normal})
			return d.rule(n, &p.Rules[len(p.Rules)-1])
		}),
	})
}

func isAuto(n *node) bool { return n.kind == scalar && fold(n.text) == Auto }

func adminPorts(p *Policy) field {
	return func(key string, n *node) error {
		switch list := n.list(); {
		case n.kind == nothing:
			return errors.New("admin_ports has no value: write auto, ports such as [22], or [] for none")
		case len(list) == 1 && isAuto(list[0]):
			return nil
		case slices.ContainsFunc(list, isAuto):
			return errors.New("admin_ports has auto beside ports: write auto alone, or name every port")
		}
		p.AdminPorts = []PortRange{}
		err := values(&p.AdminPorts, ParsePortRange)(key, n)
		p.OnlyPort22 = p.FindsAdminPorts()
		return err
	}
}

func capacity(p *Policy) field {
	return items(func(key string, n *node) error {
		if isAuto(n) {
			p.AutoCapacity = true
			return nil
		}
		err := limits(&p.Capacity, PerHost)(key, n)
		if errors.Is(err, errNoRate) {
			return fmt.Errorf(`%w; or write "capacity: auto", or remove the key for no capacity`, err)
		}
		return err
	})
}

func (d *decoder) rule(n *node, r *Rule) error {
	fields := map[string]field{
		"name":        value(&r.Name, verbatim),
		"priority":    value(&r.Priority, ParsePriority),
		"mode":        value(&r.Mode, ParseMode),
		"action":      value(&r.Drop, parseAction),
		"limits":      limits(&r.Limits, PerSource),
		"connections": value(&r.Connections, ParseCount),
		"ban":         ban(r),
		"until":       value(&r.Until, parseUntil),
		"truncate":    value(&r.Truncate, parseBool),
	}
	for _, row := range r.table() {
		fields[row.key] = d.condition(row)
	}
	err := ruleSection.decode(n, fields)
	if r.excludesSYN() && slices.ContainsFunc(r.Protocols, func(protocol int) bool { return protocol != TCP }) {
		r.SYN = nil // beside other protocols it says nothing, as in the first release's files
	}
	return err
}

// condition refuses an empty list, which would match everything and not nothing.
func (d *decoder) condition(row condition) field {
	return func(key string, n *node) error {
		if err := row.decode(d)(key, n); err != nil || row.isSet() {
			return err
		}
		return fmt.Errorf("%s is empty: give it a value, or remove the key to match everything", key)
	}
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
			return "", fmt.Errorf("%s does not belong in capacity, which is one bucket for the host: remove it, or move the limit into a rule",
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
		"labels":      value(&l.Labels, ParseCount),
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
			"within": value(&r.Ban.Within, parseStoredDuration),
			"for":    value(&r.Ban.For, parseStoredDuration),
		})
		r.Ban.After = uint32(after)
		return err
	}
}
