package policy

import (
	"cmp"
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

// screenText bounds the number of tokens before any is made. Only addresses and
// ports make a valid policy long, and those have more digits than marks.
func screenText(text string) error {
	var seen census
	number := 0
	for line := range strings.Lines(text) {
		number++
		seen.count(line)
		switch {
		case strings.Contains(line, "\x00"):
			return lineErrorf(number, "%w", errNotText)
		case seen.keys > mostKeys:
			return lineErrorf(number, "the policy is too large: keep at most %d rules, with %d limits each",
				MaxRules, MaxLimitsPerRule)
		case seen.marks > 4*mostKeys+seen.digits:
			return lineErrorf(number,
				"there are more brackets, items and lines here than a policy can have: check that this is the right file")
		}
	}
	return nil
}

// cutKeyless keeps only the start of a long text that opens with no key, such as a list of
// addresses. That cannot be a policy, and its start is enough to say what is wrong.
func cutKeyless(text string) string {
	const enough, preamble = 4 << 10, 32 // bytes, and words such as "---" that may come before a key
	start := len(text) - len(strings.TrimLeft(text, " \t\n"))
	head := text[:min(start+enough, len(text))]
	var seen census
	for line := range strings.Lines(head) {
		seen.count(line)
	}
	if seen.keys > 0 || strings.Contains(head, "{") || len(strings.Fields(head)) <= preamble {
		return text
	}
	return head
}

// census counts keys, digits, and the marks at which a token may start.
type census struct{ keys, digits, marks int }

var isMark = func() (set [256]bool) {
	for _, c := range "[]{},&*!?|>%\"'\n" {
		set[c] = true
	}
	return set
}()

func (s *census) count(line string) {
	if line == "\n" {
		return
	}
	if code, _, _ := strings.Cut(line, " #"); !strings.ContainsAny(code, `"'`) { // or that may be no comment
		line = code
	}
	for i := range len(line) {
		beforeSpace := i+1 == len(line) || line[i+1] <= ' '
		switch c := line[i]; {
		case c == ':' && beforeSpace:
			s.keys++
		case c == '-' && beforeSpace, isMark[c]:
			s.marks++
		case '0' <= c && c <= '9':
			s.digits++
		}
	}
}

// compact saves the tokens of what makes a valid policy long, and keeps every
// line's number. It empties comment lines, and joins a run of "- ADDRESS" items
// into its first, with commas, which means the same.
func compact(text string) string {
	var out strings.Builder
	run, newlines := "", 0 // what starts each item of the run, and the line ends not yet written
	for line := range strings.Lines(text) {
		start, address := cutAddressItem(line)
		switch code := strings.TrimLeft(line, " \t"); {
		case code == "\n" || strings.HasPrefix(code, "#"):
		case start != "" && start == run:
			out.WriteString("," + address)
		default:
			out.WriteString(strings.Repeat("\n", newlines) + cmp.Or(start+address, strings.TrimSuffix(line, "\n")))
			run, newlines = start, 0
		}
		newlines++
	}
	return out.String() + "\n"
}

func cutAddressItem(line string) (start, address string) {
	item, ok := strings.CutPrefix(strings.TrimLeft(line, " "), "- ")
	address, _, _ = strings.Cut(item, " #")
	address = strings.TrimSpace(address)
	if last := len(address) - 1; last > 0 && address[0] == address[last] && (address[0] == '"' || address[0] == '\'') {
		address = address[1:last]
	}
	if !ok || strings.Trim(address, ":") != address || !isAddress(address) {
		return "", ""
	}
	return line[:len(line)-len(item)], address
}

// nesting follows the depth of a stream of tokens.
type nesting struct {
	blocks    []block
	brackets  []token.Type // that are open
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
		n.brackets = append(n.brackets, t.Type)
	case token.SequenceEndType, token.MappingEndType, token.CollectEntryType:
		return n.endItem(t)
	case token.TagType:
		return fmt.Errorf("%s is a YAML tag, and a policy has none: remove it", quote(t.Value))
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
	if len(n.brackets)+len(n.blocks) > mostDepth {
		return fmt.Errorf("values are nested more than %d deep: look for a bracket that is not closed", mostDepth)
	}
	return nil
}

// endItem takes a comma or a closing bracket.
func (n *nesting) endItem(t *token.Token) error {
	if len(n.brackets) == 0 {
		return nil
	}
	inMap := n.brackets[len(n.brackets)-1] == token.MappingStartType
	if t.Type != token.CollectEntryType {
		n.brackets = n.brackets[:len(n.brackets)-1]
	}
	if word := t.Prev; inMap && word.Indicator == token.NotIndicator && word.Prev != nil &&
		(word.Prev.Type == token.CollectEntryType || word.Prev.Type == token.MappingStartType) {
		return fmt.Errorf("%s stands alone between braces: write \"key: value\", numbers with no comma, and lists in brackets",
			quote(word.Value))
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
	case len(n.brackets) > 0:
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
	if strings.Contains(line, "\t") {
		remedy = "indent with spaces, not tabs"
	}
	return lineErrorf(number, "%s is not valid YAML (%s): %s",
		quote(strings.Trim(line, " ")), strings.Trim(quote(err.GetMessage()), `"`), remedy)
}
