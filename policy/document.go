package policy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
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
	const mostValues = maxListEntries + freeValues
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
