package policy

import (
	"strconv"
	"strings"

	"go4.org/netipx"
)

// mostItems is how many inline entries are printed as items of their own. The
// rest go in blocks of text, which cost the YAML reader far less.
const mostItems = 10_000

func (f *formatter) list(indent, key string, list List) {
	if len(list) > 0 {
		f.printf("%s%s:\n", indent, key)
	}
	indent += "  "
	for _, part := range list {
		switch {
		case !part.Feed().IsZero():
			f.feed(indent, part)
		case f.items+part.Addresses.Count <= mostItems:
			f.items += part.Addresses.Count
			f.entries(part, func(entry string) string { return indent + "- " + plainScalar(entry) })
		default:
			f.block(indent, "- ", part)
		}
	}
}

func (f *formatter) feed(indent string, part Part) {
	if part.File != "" {
		f.printf("%s- file: %s\n", indent, plainScalar(part.File))
	} else if host := part.Feed().Host(); host != "" {
		f.printf("%s- host: %q\n%[1]s  every: %[3]s\n", indent, host, FormatDuration(part.Every))
	} else {
		f.printf("%s- url: %s\n%[1]s  every: %[3]s\n", indent, plainScalar(part.URL), FormatDuration(part.Every))
	}
	if part.Select != "" {
		f.printf("%s  select: %s\n", indent, formatSelection(part.Select))
	}
	if len(part.Except) > 0 {
		f.printf("%s  except:\n", indent)
	}
	for _, r := range part.Except {
		f.printf("%s    - %s\n", indent, plainScalar(FormatRange(r)))
	}
	if f.standalone || part.File != "" && !part.isAsOnDisk() {
		f.printf("%s  # These are the entries in force. They stand in until the list changes again.\n", indent)
		f.block(indent, "  ", part)
	}
}

func (f *formatter) block(indent, lead string, part Part) {
	if part.Addresses.Count == 0 {
		f.printf("%s%sentries: \"\"\n", indent, lead)
		return
	}
	f.printf("%s%sentries: |\n", indent, lead)
	f.entries(part, func(entry string) string { return indent + "   " + entry })
}

func (f *formatter) entries(part Part, line func(entry string) string) {
	err := part.Addresses.Each(func(r netipx.IPRange) { f.out.WriteString(line(FormatRange(r)) + "\n") })
	if err != nil {
		f.err = err
	}
}

func (p Part) isAsOnDisk() bool {
	inForce := p.Addresses.Digest
	now, err := p.Feed().ReadFile()
	return err == nil && p.Fill(now) == nil && p.Addresses.Digest == inForce
}

// plainScalar quotes an address or a path only if YAML would misread it.
func plainScalar(text string) string {
	const harmless = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-:"
	if strings.Trim(text, harmless) == "" && strings.Trim(text, ":") == text {
		return text
	}
	return strconv.Quote(text)
}
