package lists

import (
	"cmp"
	"regexp"
	"strings"
)

// role is what a name says of the values under it. A name that has none clears no doubt.
type role uint

const (
	roleAddress role = 1 << iota // it says only that addresses follow
	roleAddressLike
	roleCIDR
	roleSource
	roleStart
	roleEnd
	roleJoiner // it stands between the ends of a range
	roleLength
	roleCountry
	roleStatus
	roleNegation
	roleEvidence // why the row is listed
	roleRemark   // its numbers and addresses only describe the row
	roleLabel    // so do its words
	roleUnnamed
)

var rolePatterns = map[role]*regexp.Regexp{
	roleAddress:     regexp.MustCompile(`^(ipv?[46]?|v[46]|ips|addr(ess(es)?)?|prefix(es)?|cidrs?|ranges?|(sub)?net(work)?s?|list|data|results?|items|values|entries)+$`),
	roleAddressLike: regexp.MustCompile(`ip|addr|cidr|net|prefix|range|host|value|indicator`),
	roleCIDR:        regexp.MustCompile(`^cidr$`),
	roleSource:      regexp.MustCompile(`src|source|attacker|client|remote`),
	roleStart:       regexp.MustCompile(`start|first|begin|from|low|min`),
	roleEnd:         regexp.MustCompile(`end|last|stop|^to|to$|high|max`),
	roleJoiner:      regexp.MustCompile(`^([-.~…→>+&]+|(ip|range)?(end|last|stop|to)|through|thru|until|till?|upto|bis|[aà]|au|hasta|tot|and|plus)$`),
	roleLength:      regexp.MustCompile(`mask|prefix|cidr|^bits$|^plen$|^slash$`),
	roleCountry:     regexp.MustCompile(`country`),
	roleStatus:      regexp.MustCompile(`^(list|block|ban|rule)?(status|action|verdict|decision)$`),
	roleNegation:    regexp.MustCompile(`^(not|never|don'?t)$`),
	roleEvidence:    regexp.MustCompile(`score|confidence|hits|attempts|attack|report|seen|reason|threat|malware|categor`),
	roleRemark: regexp.MustCompile(`score|confidence|port|hits|attempts|attacks|ttl|age$|days?$|hours?$|id$|^asn?$|version|` +
		`note|comment|reason|descr|name$|^(dst|dest|target|victim|sensor|via$|gateway|gw$|route|nexthop|peer|dns|resolver)`),
	roleLabel: regexp.MustCompile(`^(reply|response|region|city|org|isp)`),
}

// verdict is what a word says of its row.
type verdict uint8

const (
	noVerdict verdict = iota
	inForce
	deny
	allow
	void // the row is in force no longer, or not yet
)

var verdicts = func() map[string]verdict {
	all := map[string]verdict{}
	for v, words := range map[verdict]string{
		inForce: "active enable enabled valid listed add added new online offline success malicious",
		deny:    "deny denied drop reject block blocked blacklist blacklisted blocklist denylist ban banned",
		allow: "allow allowed accept permit permitted pass ok dunno whitelist whitelisted allowlist allowlisted trust trusted safe benign " +
			"unban unbanned unblock unblocked except exception exceptions exempt exclude excluded excludes exclusions",
		void: "remove removed delete deleted delist delisted disable disabled inactive expired revoked withdrawn retired lifted " +
			"cleared ignore ignored nomatch negate falsepositive",
	} {
		for word := range strings.FieldsSeq(words) {
			all[word] = v
		}
	}
	return all
}()

var truths = map[string]bool{
	"true": true, "yes": true, "y": true, "t": true, "on": true, "1": true,
	"false": false, "no": false, "n": false, "f": false, "off": false, "0": false,
}

// column is the name of a table's column, of a JSON member, or of the value that follows a word.
type column struct {
	name, folded string
	role         role
	asks         verdict // what "true" in it says, as in "isWhitelisted"
}

var (
	nameSeparators = strings.NewReplacer("_", "", "-", "", " ", "")
	questionAffix  = regexp.MustCompile(`^(is|has)|(at|on|date|\?)$`)
)

func fold(name string) string { return nameSeparators.Replace(strings.ToLower(name)) }

// columns remembers names, since every row repeats them.
type columns map[string]*column

func (known columns) named(name string) *column {
	const mostKept, longest = 4096, 64
	name = name[:min(len(name), longest)]
	if c := known[name]; c != nil {
		return c
	}
	c := &column{name: strings.Clone(name), folded: fold(name), role: roleUnnamed}
	if !isNumber(name) { // a column with no header goes by its number
		c.role, c.asks = 0, max(verdicts[c.folded], verdicts[questionAffix.ReplaceAllString(c.folded, "")])
		for one, pattern := range rolePatterns {
			if pattern.MatchString(cmp.Or(c.folded, name)) {
				c.role |= one
			}
		}
	}
	if len(known) == mostKept {
		clear(known)
	}
	known[c.name] = c
	return c
}

func (c *column) is(wanted role) bool { return c.role&wanted != 0 }
