package dns

import (
	"errors"
	"strconv"
	"strings"
)

// Type is the type of record that a query asks for.
type Type uint16

// A is the most usual type.
const A Type = 1

var typeNames = map[Type]string{
	A: "a", 2: "ns", 5: "cname", 6: "soa", 10: "null", 11: "wks", 12: "ptr", 13: "hinfo", 15: "mx", 16: "txt", 17: "rp",
	18: "afsdb", 24: "sig", 25: "key", 28: "aaaa", 29: "loc", 33: "srv", 35: "naptr", 36: "kx", 37: "cert", 38: "a6",
	39: "dname", 42: "apl", 43: "ds", 44: "sshfp", 45: "ipseckey", 46: "rrsig", 47: "nsec", 48: "dnskey", 49: "dhcid",
	50: "nsec3", 51: "nsec3param", 52: "tlsa", 53: "smimea", 55: "hip", 59: "cds", 60: "cdnskey", 61: "openpgpkey",
	62: "csync", 63: "zonemd", 64: "svcb", 65: "https", 99: "spf", 108: "eui48", 109: "eui64", 249: "tkey", 250: "tsig",
	251: "ixfr", 252: "axfr", 253: "mailb", 254: "maila", 255: "any", 256: "uri", 257: "caa",
}

// String returns the type's name, or else its number.
func (t Type) String() string {
	if name, ok := typeNames[t]; ok {
		return name
	}
	return strconv.Itoa(int(t))
}

// ParseType reads a type's name in any letter case, or its number, bare or as in
// TYPE65. Its error is the end of a sentence that starts with the text.
func ParseType(text string) (Type, error) {
	text = strings.ToLower(text)
	for t, name := range typeNames {
		if name == text {
			return t, nil
		}
	}
	number, err := strconv.ParseUint(strings.TrimPrefix(text, "type"), 10, 16)
	if err != nil {
		return 0, errors.New("is not a DNS type: write a name such as a, aaaa, txt or any, or a number up to 65535")
	}
	return Type(number), nil
}
