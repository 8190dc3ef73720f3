package lists

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// startsJSON is false for a title in brackets.
func startsJSON(line string) bool {
	rest, isArray := strings.CutPrefix(line, "[")
	if !isArray {
		return strings.HasPrefix(line, "{")
	}
	rest = strings.TrimSpace(rest)
	return rest == "" || strings.ContainsAny(rest[:1], `"{[]`)
}

// jsonReader finds the entries in a JSON document of any shape: arrays of addresses, and
// objects, whose members it reads as a table's columns. The key above them names their set.
type jsonReader struct {
	*reader
	tokens *json.Decoder

	// An object may give its label after its entries, so they wait here until the document ends.
	found []jsonEntry
	loose []looseSize // under the object that is being read, and beside no entry yet

	unclear       error // of an address that may be no entry
	labelledArray bool  // the array just read holds the selected label, as a list of tags does
}

type jsonEntry struct {
	netipx.IPRange
	set      string
	selected bool
	listed   bool // in an array, or under one
}

// json reads documents until one ends its line: a whole file, or one of JSON lines.
func (r *reader) json() error {
	r.rows++
	r.unread = strings.TrimLeftFunc(r.unread, isPadding)
	j := jsonReader{reader: r, tokens: json.NewDecoder(r.input)}
	j.tokens.UseNumber()
	for {
		if err := j.document(); err != nil {
			return err
		}
		buffered, _ := io.ReadAll(j.tokens.Buffered()) // it is in memory
		if strings.TrimFunc(string(buffered)+r.unread, isPadding) == "" {
			return nil
		}
	}
}

func (j *jsonReader) document() error {
	start := j.line
	j.found, j.loose, j.unclear = j.found[:0], nil, nil
	if _, err := j.value(place{}); err != nil || j.unclear != nil {
		return cmp.Or(err, j.unclear)
	}
	if len(j.found) == 0 && strings.TrimSpace(start) != "[]" && !strings.Contains(strings.ToLower(start), `"metadata"`) {
		return fmt.Errorf("%s has no cidr, network, ip, address or prefix: check that this is a list", text.Quote(start))
	}
	for _, e := range j.found {
		if e.selected && j.wanted != "" && j.roleOf(e.set)&roleException != 0 && !strings.EqualFold(e.set, j.wanted) {
			return fmt.Errorf("%s is an exception to what is selected: put it under \"except\" in the policy, and take it out here", FormatRange(e.IPRange))
		}
		if j.inSet(e.set) || e.selected {
			j.entries.add(e.IPRange)
		}
	}
	return nil
}

// place is where a value stands in its document.
type place struct {
	depth   int
	set     string // the nearest key above that says more than "addresses"
	key     string
	inArray bool // directly
	listed  bool // at any depth
}

func (j *jsonReader) token() (json.Token, error) {
	j.allowValue()
	token, err := j.tokens.Token()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errors.New("the JSON is cut short: check the download")
	} else if err != nil {
		return nil, fmt.Errorf("this is not valid JSON (%w): check the download", err)
	}
	return token, nil
}

// value reads one value. It returns the text of a scalar, and nil for anything else.
func (j *jsonReader) value(at place) (*string, error) {
	const deepest = 32
	token, err := j.token()
	switch {
	case err != nil:
		return nil, err
	case at.depth > deepest:
		return nil, errors.New("the JSON is nested too deeply: check that this is a list")
	case len(j.found) > MaxEntries:
		return nil, ErrTooManyEntries
	case token == json.Delim('['):
		err = j.array(at)
	case token == json.Delim('{'):
		err = j.object(at)
	case token == nil:
		return new(""), nil
	default:
		return new(fmt.Sprint(token)), nil
	}
	if err == nil {
		_, err = j.token() // the closing bracket
	}
	return nil, err
}

func (j *jsonReader) array(at place) error {
	first, addresses, labelled := len(j.found), 0, false
	var stray error
	for j.tokens.More() {
		scalar, err := j.value(place{depth: at.depth + 1, set: at.set, key: at.key, inArray: true, listed: true})
		if err != nil {
			return err
		} else if scalar == nil {
			continue
		}
		if entry, err := ParseRange(*scalar); err == nil {
			j.found, addresses = append(j.found, jsonEntry{IPRange: entry, set: at.set, listed: true}), addresses+1
		} else {
			stray, labelled = cmp.Or(stray, err), j.isLabel(*scalar) || labelled
			j.loose = j.withSize(j.loose, at.key, *scalar)
		}
	}
	switch {
	case addresses > 0 && stray != nil:
		return stray
	case addresses == 2 && (at.inArray || strings.EqualFold(at.key, "range")) && isSingle(j.found[first].IPRange):
		return fmt.Errorf("%s and the address after it could be a range: write it like \"192.0.2.4-192.0.2.9\"", j.found[first].From())
	}
	j.labelledArray = labelled
	return nil
}

func (j *jsonReader) object(at place) error {
	const mostMembers = 1000
	var names, cells []string
	first, line, labelled := len(j.found), j.number, false
	outer := j.loose
	j.loose = nil
	for j.tokens.More() {
		token, err := j.token()
		if err != nil {
			return err
		}
		key, _ := token.(string)
		scalar, hasLabel, err := j.member(at, key)
		if err != nil {
			return err
		}
		if labelled = labelled || hasLabel; scalar != nil && len(names) < mostMembers {
			names, cells = append(names, key), append(cells, *scalar)
		}
	}
	entry, ok, err := j.record(names, cells)
	switch {
	case errors.Is(err, errUnclear):
		j.unclear = cmp.Or(j.unclear, err)
	case err != nil:
		return err
	case ok:
		if at.depth == 0 {
			j.settleNested(entry, line == j.number)
		}
		labelled = strings.EqualFold(j.noteVerdict(cells), j.wanted) || labelled
		j.found = append(j.found, jsonEntry{IPRange: entry, set: at.set, listed: at.listed})
	}
	j.settleSizes(outer, first, ok, names, cells)
	j.selectFrom(first, labelled)
	return nil
}

// settleNested deals with the addresses inside a document that is itself an entry. In one of JSON
// lines they only describe it. Beside a list, the document's own address may well be the reader's.
func (j *jsonReader) settleNested(own netipx.IPRange, oneLine bool) {
	if oneLine {
		j.unclear = nil
		j.found = slices.DeleteFunc(j.found, func(e jsonEntry) bool {
			return (e.set != "" || !e.listed) && j.roleOf(e.set)&(roleException|roleTrust) == 0
		})
	}
	if slices.ContainsFunc(j.found, func(e jsonEntry) bool { return e.set == "" }) && j.wanted == "" {
		j.unclear = fmt.Errorf("%s stands beside a list: name the list's key with \"select\"", FormatRange(own))
	}
}

// member reads the value of a key, and reports whether that labels the object as selected.
func (j *jsonReader) member(of place, key string) (scalar *string, labels bool, err error) {
	if strings.ContainsAny(key, ".:") && isEntry(key) || key == "nftables" {
		return nil, false, fmt.Errorf("JSON with the key %s is not understood: write an entry a line", text.Quote(key))
	}
	at, first := place{depth: of.depth + 1, set: of.set, key: key, listed: of.listed}, len(j.found)
	if j.roleOf(key)&rolePlain == 0 {
		at.set = key
	}
	j.labelledArray = false
	if scalar, err = j.value(at); scalar != nil {
		return scalar, j.isLabel(*scalar), err
	}
	j.selectFrom(first, len(j.found) > first && j.isLabel(key))
	return nil, j.labelledArray && len(j.found) == first, err
}

func (j *jsonReader) selectFrom(first int, selected bool) {
	for i := first; selected && i < len(j.found); i++ {
		j.found[i].selected = true
	}
}
