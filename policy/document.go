package policy

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// node is a YAML value with its aliases resolved. Scalars stay text, since
// their key decides what they mean.
type node struct {
	kind  nodeKind
	line  int
	text  string
	key   string  // of a node in a map
	items []*node // of a list or a map
	size  int     // values in it once aliases are written out
}

type nodeKind int

const (
	nothing nodeKind = iota
	scalar
	sequence
	mapping
)

// lineError is an error at a known line.
type lineError struct {
	line int
	err  error
}

func (e *lineError) Error() string { return e.err.Error() }
func (e *lineError) Unwrap() error { return e.err }

func lineErrorf(line int, format string, args ...any) error {
	return &lineError{line, fmt.Errorf(format, args...)}
}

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
	if number == 0 || strings.HasPrefix(parts[2], "did not find expected") { // for these it counts from zero
		number++
	}
	lines := strings.SplitN(source, "\n", number+1)
	line := lines[min(number, len(lines))-1]
	remedy := "check the indentation, brackets and quotes from here on"
	if strings.Contains(line, "\t") || strings.Contains(parts[2], "tab") {
		remedy = "indent with spaces, not tabs"
	}
	return lineErrorf(number, "%s is not valid YAML (%s): %s", quote(strings.Trim(line, " ")), strings.Trim(quote(parts[2]), `"`), remedy)
}

func noAnchor(line int, name string) error {
	return lineErrorf(line, "alias %s names no anchor above it: define it first, with &", quote(name))
}

// anchors holds the values that aliases may name. Each is converted once, and then shared.
type anchors map[*yaml.Node]*node

func (a anchors) convert(value *yaml.Node, depth int) (n *node, err error) {
	n = &node{line: value.Line, size: 1}
	switch {
	case depth > mostDepth:
		err = lineErrorf(n.line, "values are nested more than %d deep: look for a bracket that is not closed", mostDepth)
	case value.Style&yaml.TaggedStyle != 0:
		err = lineErrorf(n.line, "%s is a YAML tag, and a policy has none: remove it", quote(value.Tag))
	case value.Kind == yaml.AliasNode && a[value.Alias] == nil:
		err = noAnchor(n.line, value.Value)
	case value.Kind == yaml.AliasNode:
		*n = *a[value.Alias]
		n.line = value.Line
	case value.Kind == yaml.SequenceNode:
		err = a.convertSequence(n, value, depth)
	case value.Kind == yaml.MappingNode:
		err = a.convertMapping(n, value, depth)
	case value.Tag != "!!null":
		const bytesPerValue = 128 // a long scalar holds many entries
		n.kind, n.text, n.size = scalar, revealed(value.Value), max(1, len(value.Value)/bytesPerValue)
	}
	if value.Anchor != "" {
		a[value] = n
	}
	return n, err
}

func (a anchors) convertSequence(n *node, value *yaml.Node, depth int) error {
	n.kind = sequence
	n.items = make([]*node, 0, len(value.Content))
	for i, v := range value.Content {
		value.Content[i] = nil // the two trees need not be in memory at once
		item, err := a.convert(v, depth+1)
		if err != nil {
			return err
		}
		if err := n.add(item); err != nil {
			return err
		}
	}
	return nil
}

func (a anchors) convertMapping(n *node, value *yaml.Node, depth int) error {
	n.kind = mapping
	var inherited []*node
	for pair := range slices.Chunk(value.Content, 2) {
		key, name := pair[0], revealed(pair[0].Value)
		target, err := a.convert(pair[1], depth+1)
		item := *target
		item.key, item.line = name, key.Line
		switch {
		case err != nil:
		case key.Kind != yaml.ScalarNode:
			err = lineErrorf(key.Line, "a key here is not a word: check the brackets and colons")
		case value.Style&yaml.FlowStyle != 0 && item.kind == nothing && pair[1].Value == "" && strings.IndexAny(name, "0123456789") == 0:
			err = lineErrorf(key.Line, "%s stands alone between braces: write \"key: value\", numbers with no comma, and lists in brackets", quote(name))
		case key.Tag == "!!merge":
			inherited = append(inherited, item.list()...)
		default:
			err = n.add(&item)
		}
		if err != nil {
			return err
		}
	}
	return n.inherit(inherited)
}

// inherit adds what "<<" brings in, where the map has no such key of its own.
func (n *node) inherit(maps []*node) error {
	for _, m := range maps {
		if m.kind != mapping {
			return lineErrorf(m.line, "\"<<\" merges a map into another: give it an alias of one")
		}
		for _, item := range m.items {
			if n.child(item.key) != nil {
				continue
			}
			if err := n.add(item); err != nil {
				return err
			}
		}
	}
	return nil
}

func (n *node) add(item *node) error {
	const mostValues = MaxListEntries + freeValues
	n.items = append(n.items, item)
	n.size += item.size
	switch {
	case n.size > mostValues:
		return lineErrorf(item.line, "aliases expand to more than 4 million values: use fewer of them")
	case n.kind == mapping && len(n.items) > mostKeysInMap:
		return lineErrorf(item.line, "this map has more keys than any in a policy: check that this is the right file")
	}
	return nil
}

// list returns the items of a list. Any other value stands for a list of one.
func (n *node) list() []*node {
	switch n.kind {
	case nothing:
		return nil
	case sequence:
		return n.items
	default:
		return []*node{n}
	}
}

// child returns what a key or an index names, or nil.
func (n *node) child(key string) *node {
	if i, err := strconv.Atoi(key); err == nil && i >= 0 && i < len(n.list()) {
		return n.list()[i]
	}
	if i := slices.IndexFunc(n.items, func(item *node) bool { return fold(item.key) == fold(key) }); i >= 0 {
		return n.items[i]
	}
	return nil
}

// lineOf returns the line that an error is about, or 0.
func (n *node) lineOf(err error) int {
	if at, ok := errors.AsType[*lineError](err); ok {
		return at.line
	}
	line := 0
	for at, ok := errors.AsType[*keyError](err); ok && n != nil; at, ok = errors.AsType[*keyError](at.err) {
		if n = n.child(at.key); n != nil {
			line = n.line
		}
	}
	return line
}
