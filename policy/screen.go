package policy

import (
	"errors"
	"fmt"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/token"
)

// The YAML library spends hundreds of bytes on a token, and time that is
// quadratic in depth, in the keys of a map, in empty items and in documents.
// These bounds lie beyond any valid policy, and refuse such input first.
const (
	mostKeys      = 32 << 10 // 256 rules with every key have 20k
	mostKeysInMap = 64
	mostDepth     = 32
	mostDocuments = 8
	longestKey    = 256
)

var errWideMap = errors.New("this map has more keys than any in a policy: check that this is the right file")

// screenText bounds the number of tokens before any is made, and returns the
// text with its comment lines emptied.
func screenText(text string) (string, error) {
	const bytesPerMark = 8 // of the densest list of addresses
	var kept strings.Builder
	kept.Grow(len(text))
	keys, marks, number := 0, 0, 0
	for line := range strings.Lines(text) {
		number++
		if strings.HasPrefix(strings.TrimLeft(line, " \t"), "#") {
			line = "\n"
		}
		kept.WriteString(line)
		code, _, _ := strings.Cut(line, " #")
		k, m := countMarks(code)
		keys, marks = keys+k, marks+m
		switch {
		case strings.Contains(line, "\x00"):
			return "", lineErrorf(number, "%w", errNotText)
		case keys > mostKeys:
			return "", lineErrorf(number, "the policy is too large: keep at most %d rules, with %d limits each", MaxRules, MaxLimitsPerRule)
		case marks > 4*mostKeys+kept.Len()/bytesPerMark:
			return "", lineErrorf(number, "there are more brackets, items and aliases here than a policy can have: check that this is the right file")
		}
	}
	return kept.String(), nil
}

func countMarks(code string) (keys, marks int) {
	for i := range len(code) {
		beforeSpace := i+1 == len(code) || code[i+1] <= ' '
		switch c := code[i]; {
		case c == ':' && beforeSpace:
			keys++
		case c == '-' && beforeSpace, isMark[c]:
			marks++
		}
	}
	return keys, marks
}

var isMark = [256]bool{'[': true, ']': true, '{': true, '}': true, ',': true, '&': true, '*': true, '!': true, '?': true}

// nesting follows the depth of a stream of tokens.
type nesting struct {
	blocks    []block
	brackets  int
	documents int
}

// block is a map or a list that is open at a column.
type block struct{ column, keys int }

func screenTokens(tokens token.Tokens) error {
	var n nesting
	for _, t := range tokens {
		if err := n.step(t); err != nil {
			return &lineError{t.Position.Line, err}
		}
	}
	return nil
}

func (n *nesting) step(t *token.Token) error {
	switch t.Type {
	case token.SequenceStartType, token.MappingStartType:
		n.brackets++
	case token.SequenceEndType, token.MappingEndType:
		n.brackets = max(0, n.brackets-1)
	case token.DocumentHeaderType, token.DocumentEndType:
		if n.documents++; n.documents > mostDocuments {
			return errors.New("a policy is one YAML document: remove the lines of \"---\"")
		}
	case token.MappingKeyType:
		return errors.New("\"?\" starts a kind of key that a policy does not have: remove it")
	case token.SequenceEntryType:
		if isEmptyItem(t) {
			return errEmptyItem
		}
		n.enter(t.Position.Column)
	case token.MappingValueType:
		if err := n.key(t.Prev); err != nil {
			return err
		}
	default:
	}
	if n.brackets+len(n.blocks) > mostDepth {
		return fmt.Errorf("values are nested more than %d deep: look for a bracket that is not closed", mostDepth)
	}
	return nil
}

var errEmptyItem = errors.New("an item of this list is empty: remove it, or give it a value")

func isEmptyItem(dash *token.Token) bool {
	next := dash.Next
	for next != nil && next.Type == token.CommentType {
		next = next.Next
	}
	return next == nil || next.Position.Line > dash.Position.Line && next.Position.Column <= dash.Position.Column
}

func (n *nesting) key(t *token.Token) error {
	switch {
	case t == nil:
		return nil
	case len(t.Value) > longestKey:
		return fmt.Errorf("unknown key %s: check that this is the right file", quote(t.Value))
	case n.brackets > 0:
		return nil
	}
	b := n.enter(t.Position.Column)
	if b.keys++; b.keys > mostKeysInMap {
		return errWideMap
	}
	return nil
}

func (n *nesting) enter(column int) *block {
	for len(n.blocks) > 0 && n.blocks[len(n.blocks)-1].column > column {
		n.blocks = n.blocks[:len(n.blocks)-1]
	}
	if len(n.blocks) == 0 || n.blocks[len(n.blocks)-1].column < column {
		n.blocks = append(n.blocks, block{column: column})
	}
	return &n.blocks[len(n.blocks)-1]
}

// syntaxError adds the line's text and a remedy to the library's message.
func syntaxError(text string, err yaml.Error) error {
	number := err.GetToken().Position.Line
	lines := strings.SplitN(text, "\n", number+1)
	line := lines[max(0, min(number, len(lines))-1)]
	remedy := "check the indentation, brackets and quotes here and on the line above"
	if strings.ContainsAny(line, "\t\u00a0") {
		remedy = "indent with plain spaces only"
	}
	return lineErrorf(number, "%s is not valid YAML (%s): %s", quote(strings.Trim(line, " ")), strings.Trim(quote(err.GetMessage()), `"`), remedy)
}
