package policy

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/xdplimit/xdplimit/internal/base/dns"
	"github.com/xdplimit/xdplimit/policy/lists"
)

func parseDNSType(text string) ([]int, error) {
	t, err := dns.ParseType(text)
	if err != nil {
		return nil, Invalidf("%s %w", quote(text), err)
	}
	return []int{int(t)}, nil
}

func dnsTypeNames(types []int) (names []string) {
	for _, t := range types {
		// YAML would take the name of type 10 for no value.
		names = append(names, strings.Replace(dns.Type(t).String(), "null", "10", 1))
	}
	return names
}

// nameTest tests a query's name.
type nameTest struct{ names *Names }

func (t nameTest) isSet() bool                  { return len(*t.names) > 0 }
func (t nameTest) unshare()                     { *t.names = slices.Clone(*t.names) }
func (t nameTest) describe(words string) string { return fmt.Sprintf(words, t.names.String()) }

// text is empty, because names have a formatter and a diff of their own.
func (t nameTest) text() string { return "" }

func (t nameTest) argument() string {
	names, _ := t.names.All()
	text := strings.Join(nameTexts(names), ",")
	if strings.Contains(text, `\`) {
		return "'" + text + "'"
	}
	return text
}

func (t nameTest) check(key string) error {
	for _, part := range *t.names {
		if d := part.Domains; d == nil || d.Count <= 0 || !digestPattern.MatchString(d.Digest) || part.File != "" && !filepath.IsAbs(part.File) {
			return keyErrorf(key, "%s has a damaged part: apply the policy again", key)
		}
	}
	return nil
}

var namesSection = section{"in an item of dns_name", "- file: zones.txt", []string{"file", "entries"}}

func (t nameTest) decode(d *decoder) field {
	return func(key string, n *node) error {
		var inline []dns.Name
		name := values(&inline, d.name)
		err := items(func(key string, item *node) error {
			if item.kind != mapping {
				return name(key, item)
			}
			part, err := d.namePart(item)
			if err != nil {
				return err
			}
			return t.put(d, part)
		})(key, n)
		if err != nil || len(inline) == 0 {
			return err
		}
		return t.put(d, NamesOf(inline...)[0])
	}
}

// put keeps one part for each file, in order, after one for all that is inline.
func (t nameTest) put(d *decoder, part NamePart) error {
	if d.names += part.Domains.Count; d.names > lists.MaxDomains {
		return lists.ErrTooManyDomains
	}
	i, found := slices.BinarySearchFunc(*t.names, part.File, func(p NamePart, file string) int { return cmp.Compare(p.File, file) })
	if !found {
		*t.names = slices.Insert(*t.names, i, part)
		return nil
	}
	both, err := Names{(*t.names)[i], part}.All()
	(*t.names)[i].Domains = lists.NewDomains(both)
	return err
}

func (d *decoder) name(text string) (dns.Name, error) {
	if ext := filepath.Ext(text); ext == ".txt" || ext == ".csv" || strings.Contains(text, "/") && d.seemsFile(text) {
		return "", fmt.Errorf("%s is a file, not a name: in a policy file, write %s", quote(text), quote("- file: "+text))
	}
	name, err := dns.ParseName(text)
	if err != nil {
		return "", fmt.Errorf("%s %w", quote(text), err)
	}
	return name, nil
}

// namePart treats entries beside a file as entriesOf does.
func (d *decoder) namePart(n *node) (part NamePart, err error) {
	var entries *string
	err = namesSection.decode(n, map[string]field{"file": value(&part.File, d.absolute), "entries": value(&entries, optional(verbatim))})
	switch {
	case err != nil:
		return part, err
	case entries == nil && part.File == "":
		return part, errors.New("this item names no list: give it a file")
	case entries == nil:
		part.Domains, err = readNames(part.File)
		return part, err
	}
	if info, err := os.Stat(part.File); err == nil && !d.written.IsZero() && info.ModTime().After(d.written) {
		if part.Domains, err = readNames(part.File); err == nil {
			return part, nil
		}
	}
	part.Domains, err = lists.ReadDomains(strings.NewReader(*entries), "entries")
	return part, err
}

func readNames(path string) (*lists.Domains, error) {
	if _, err := os.Stat(path); err == nil && !isRegular(path) {
		return nil, Invalidf("%s is not a regular file: name a file that holds a list", path)
	}
	file, name, err := Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	domains, err := lists.ReadDomains(file, name)
	if err == nil && domains.Count == 0 {
		err = fmt.Errorf("%s holds no names: write one a line, or remove the rule", name)
	}
	return invalid(domains, err)
}

func (f *formatter) names(indent string, names Names) {
	if len(names) > 0 {
		f.printf("%sdns_name:\n", indent)
	}
	indent += "  "
	for _, part := range names {
		all, err := part.Domains.Names()
		f.err = cmp.Or(f.err, err)
		switch block := "entries: |\n" + indent + "   " + strings.Join(nameTexts(all), "\n"+indent+"   "); {
		case part.File == "" && f.items+len(all) <= mostItems:
			f.items += len(all)
			for _, text := range nameTexts(all) {
				f.printf("%s- %q\n", indent, text)
			}
		case part.File == "":
			f.printf("%s- %s\n", indent, block)
		case f.standalone || !part.isAsOnDisk():
			f.printf("%s- file: %s\n%[1]s  %[3]s\n", indent, plainScalar(part.File), block)
		default:
			f.printf("%s- file: %s\n", indent, plainScalar(part.File))
		}
	}
}

func (p NamePart) isAsOnDisk() bool {
	now, err := readNames(p.File)
	return err == nil && now.Digest == p.Domains.Digest
}

// MayMatch reports whether the conditions leave room for a protocol.
func (c *Conditions) MayMatch(protocol int) bool {
	protocols := c.MatchedProtocols()
	return protocols == nil || slices.Contains(protocols, protocol)
}

// AsksAboutQueries reports whether only DNS queries can match.
func (c *Conditions) AsksAboutQueries() bool { return len(c.DNSNames)+len(c.DNSTypes) > 0 }

// LimitsDomains reports whether the rule has a limit per domain.
func (r *Rule) LimitsDomains() bool {
	return slices.ContainsFunc(r.Limits, func(l Limit) bool { return l.Per == PerDomain })
}

func (r *Rule) checkDNS() error {
	switch {
	case r.Truncate && r.Drop:
		return keyErrorf("truncate", "\"action: drop\" answers nothing: remove truncate, or give the rule a limit per rule in place of the action")
	case r.Truncate && !r.MayMatch(UDP):
		return keyErrorf("truncate", "truncate answers queries over UDP, which this rule cannot match: remove it, or change the protocol")
	case r.LimitsDomains() && !r.MayMatch(UDP):
		return keyErrorf("limits", "a limit per domain counts queries over UDP, which this rule cannot match: remove it, or change the protocol")
	}
	return nil
}

func (l *Limit) checkDomain() error {
	switch {
	case l.Labels != 0 && l.Per != PerDomain:
		return keyErrorf("labels", "labels belongs to a limit per domain: remove it, or write \"per: domain\"")
	case l.Labels < 0 || l.Labels > dns.MostLabels:
		return keyErrorf("labels", "labels %d is out of range: write from 1 to %d", l.Labels, dns.MostLabels)
	case l.Per == PerDomain && l.Fleet:
		return keyErrorf("fleet", "a limit per domain cannot be shared by a fleet: remove fleet, and give each host its part of the rate")
	case l.Per == PerDomain && l.IPv4Prefix+l.IPv6Prefix != 0:
		return errors.New("a limit per domain has no prefixes: remove them, and write labels to say how much of a name counts")
	}
	return nil
}

func (p *Policy) checkNameCount() error {
	count := 0
	for i := range p.Rules {
		count += p.Rules[i].DNSNames.Count()
	}
	if count > lists.MaxDomains {
		return lists.ErrTooManyDomains
	}
	return nil
}
