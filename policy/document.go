package policy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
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

func parseDocument(text string) (*node, error) {
	compacted := cutKeyless(compact(text))
	if err := screenText(compacted); err != nil {
		return nil, err
	}
	tokens := lexer.Tokenize(compacted)
	if err := screenTokens(tokens); err != nil {
		return nil, err
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey()) // we name both lines
	if syntax, ok := errors.AsType[yaml.Error](err); ok && syntax.GetToken() != nil {
		return nil, syntaxError(text, syntax)
	} else if err != nil {
		return nil, err
	}
	root := &node{}
	for _, doc := range file.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		if root.kind != nothing {
			return nil, lineErrorf(doc.Body.GetToken().Position.Line,
				"a second YAML document starts here: remove the \"---\" above it")
		}
		if root, err = (anchors{}).convert(doc.Body); err != nil {
			return nil, err
		}
	}
	return root, nil
}

// anchors holds the values that aliases may name.
type anchors map[string]*node

func (a anchors) convert(value ast.Node) (*node, error) {
	if value == nil {
		return &node{size: 1}, nil
	}
	n := &node{line: value.GetToken().Position.Line, size: 1}
	switch value := value.(type) {
	case *ast.NullNode:
	case *ast.AnchorNode:
		target, err := a.convert(value.Value)
		a[value.Name.GetToken().Value] = target
		return target, err
	case *ast.AliasNode:
		name := value.Value.GetToken().Value
		if a[name] == nil {
			return nil, lineErrorf(n.line, "alias %s names no anchor above it: define it first, with &", quote(name))
		}
		alias := *a[name]
		alias.line = n.line
		return &alias, nil
	case *ast.SequenceNode:
		return n, a.convertSequence(n, value)
	case *ast.MappingNode:
		return n, a.convertMapping(n, value)
	case *ast.LiteralNode:
		n.setText(value.Value.Value)
	default:
		n.setText(value.GetToken().Value)
	}
	return n, nil
}

func (n *node) setText(text string) {
	const bytesPerValue = 16 // a long scalar holds many entries
	n.kind, n.text, n.size = scalar, text, max(1, len(text)/bytesPerValue)
}

func (a anchors) convertSequence(n *node, value *ast.SequenceNode) error {
	n.kind = sequence
	for _, v := range value.Values {
		item, err := a.convert(v)
		if err != nil {
			return err
		}
		if err := n.add(item); err != nil {
			return err
		}
	}
	return nil
}

func (a anchors) convertMapping(n *node, value *ast.MappingNode) error {
	n.kind = mapping
	var inherited []*node
	for _, pair := range value.Values {
		target, err := a.convert(pair.Value)
		if err != nil {
			return err
		}
		item := *target
		item.key, item.line = pair.Key.GetToken().Value, pair.Key.GetToken().Position.Line
		if pair.Key.IsMergeKey() {
			inherited = append(inherited, item.list()...)
		} else if err := n.add(&item); err != nil {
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
	const mostValues = MaxListEntries + mostKeys
	n.items = append(n.items, item)
	n.size += item.size
	switch {
	case n.size > mostValues:
		return lineErrorf(item.line, "aliases expand to more than 4 million values: use fewer of them")
	case n.kind == mapping && len(n.items) > mostKeysInMap:
		return lineErrorf(item.line, "%w", errWideMap)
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
