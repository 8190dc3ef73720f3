package policy

import (
	"strconv"
	"strings"

	"go4.org/netipx"
)

func (f *formatter) list(indent, key string, list List) {
	if len(list) > 0 {
		f.printf("%s%s:\n", indent, key)
	}
	indent += "  "
	for _, part := range list {
		switch {
		case part.File == "":
			f.entries(part, func(entry string) string { return indent + "- " + plainScalar(entry) })
		case part.isAsOnDisk():
			f.printf("%s- file: %s\n", indent, plainScalar(part.File))
		default:
			f.printf("%s# The entries in force differ from this file. Remove them to read it again.\n", indent)
			f.printf("%s- file: %s\n%[1]s  entries: |\n", indent, plainScalar(part.File))
			f.entries(part, func(entry string) string { return indent + "   " + entry })
		}
	}
}

func (f *formatter) entries(part Part, line func(entry string) string) {
	err := part.Addresses.Each(func(r netipx.IPRange) { f.out.WriteString(line(FormatRange(r)) + "\n") })
	if err != nil {
		f.err = err
	}
}

func (p Part) isAsOnDisk() bool {
	now, err := loadRegularList(p.File)
	return err == nil && now.Addresses.Digest == p.Addresses.Digest
}

// plainScalar quotes an address or a path only if YAML would misread it.
func plainScalar(text string) string {
	const harmless = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-:"
	if strings.Trim(text, harmless) == "" && strings.Trim(text, ":") == text {
		return text
	}
	return strconv.Quote(text)
}
