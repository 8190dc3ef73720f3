package policy

import (
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// Reading a value takes some 400 bytes, however short its text. So values are counted
// first, and a line such as "[1,1,1,…" is refused before any of that is spent.
const (
	mostKeysInMap = 64
	mostDepth     = 32
	freeValues    = 128 << 10 // 256 rules with every key have 40k
	bytesPerEntry = 8         // "1.1.1.1,"
)

var errEmptyItem = errors.New("an item of this list is empty: remove it, or give it a value")

// checkDensity counts the marks that start a value. Only lists make a valid policy long,
// and an entry takes several bytes.
func checkDensity(source string) error {
	marks, size, number := 0, 0, 0
	for line := range strings.Lines(source) {
		number, size = number+1, min(size+len(line), MaxFileSize)
		for _, mark := range []string{",", "[", "{", "- ", "-\t", "-\n", ": ", ":\t", ":\n"} {
			marks += strings.Count(line, mark)
		}
		switch {
		case strings.Contains(line, "\x00"):
			return lineErrorf(number, "%w", text.ErrBinary)
		case marks > freeValues+size/bytesPerEntry:
			return lineErrorf(number, "there are more brackets, items and keys here than a policy can have: check that this is the right file")
		}
	}
	return nil
}

// Between brackets the library ends a word at "?", and starts none with ":". YAML 1.2
// allows both, and "[::1]" and URLs need them, so private characters stand in while it reads.
// It does not know JSON's "\/" either.
var disguise = strings.NewReplacer("%YAML 1.2", "%YAML 1.1", `\\`, `\\`, `\/`, "/", "?", "\uf8f0", "::", "\uf8f1")

func revealed(word string) string {
	return strings.ReplaceAll(strings.ReplaceAll(word, "\uf8f0", "?"), "\uf8f1", "::")
}

func parseDocument(source string) (*node, error) {
	if err := checkDensity(source); err != nil {
		return nil, err
	}
	root := &node{}
	for documents := yaml.NewDecoder(strings.NewReader(disguise.Replace(source))); ; {
		var document yaml.Node
		switch err := documents.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, syntaxError(source, err)
		}
		next, err := (anchors{}).convert(document.Content[0], 0)
		switch {
		case err != nil:
			return nil, err
		case next.kind == nothing:
		case root.kind != nothing:
			return nil, lineErrorf(next.line, "a second YAML document starts here: remove the \"---\" above it")
		default:
			root = next
		}
	}
}

var (
	libraryError  = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)$`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced$`)
	// countsFromZero matches the problems for which the library gives the line before.
	countsFromZero = regexp.MustCompile(`^did not find expected (key|node|'-'|','|<)`)
	comparison     = regexp.MustCompile(`[:\[,]\s*>=?\s*\d`)
)

// syntaxError adds the line's text and a remedy to the library's message.
func syntaxError(source string, err error) error {
	parts := libraryError.FindStringSubmatch(err.Error())
	if parts == nil {
		return err
	}
	if name := unknownAnchor.FindStringSubmatch(parts[2]); name != nil {
		before, _, _ := strings.Cut(source, "*"+name[1])
		return noAnchor(strings.Count(before, "\n")+1, name[1])
	}
	number, _ := strconv.Atoi(parts[1])
	if number == 0 || countsFromZero.MatchString(parts[2]) {
		number++
	}
	if strings.Contains(parts[2], "tab") { // the library names the value that the tab follows
		number = nextWithTab(source, number)
	}
	lines := strings.SplitN(source, "\n", number+1)
	line := lines[min(number, len(lines))-1]
	remedy := "check the indentation, brackets and quotes from here on"
	switch {
	case comparison.MatchString(line):
		remedy = "write a range, like 1001-65535"
	case strings.Contains(line, "\t"):
		remedy = "indent with spaces, not tabs"
	}
	return lineErrorf(number, "%s is not valid YAML (%s): %s", quote(strings.Trim(line, " ")), strings.Trim(quote(parts[2]), `"`), remedy)
}

// nextWithTab returns the first line from this one on that is indented with a tab, or else this one.
func nextWithTab(source string, from int) int {
	number := 0
	for line := range strings.Lines(source) {
		if number++; number >= from && strings.HasPrefix(strings.TrimLeft(line, " "), "\t") {
			return number
		}
	}
	return from
}

func noAnchor(line int, name string) error {
	return lineErrorf(line, "alias %s names no anchor above it: define it first, with &", quote(name))
}
