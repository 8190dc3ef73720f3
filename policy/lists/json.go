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
	return strings.HasPrefix(line, "{") || isArray && strings.IndexAny(strings.TrimSpace(rest)+"]", `"{[]`) == 0
}

// jsonReader finds the entries in a JSON document of any shape. An object's members are
// the fields of its own entry, and of all entries below it. The key above them names their set.
type jsonReader struct {
	*reader
	tokens *json.Decoder

	found   []jsonRow // an object may give its fields after its entries, so they wait until the document ends
	unclear error     // of an address that may be no entry
}

type jsonRow struct {
	row
	set    *column
	listed int // the depth of the nearest array above it, or 0
}

const (
	inArray, inObject = 1, 2 // the depths of a field below the object that it describes
	mostFields        = 1000 // of one object
)

var keyColumn = &column{name: "key", folded: "key"}

// json reads documents until one ends its line: a whole file, or one of JSON lines.
func (r *reader) json() error {
	r.rows++
	r.unread = strings.TrimLeftFunc(r.unread, isPadding)
	j := jsonReader{reader: r, tokens: json.NewDecoder(r.input)}
	j.tokens.UseNumber()
	for {
		err := j.document()
		buffered, _ := io.ReadAll(j.tokens.Buffered()) // it is in memory
		if err != nil || strings.TrimFunc(string(buffered)+r.unread, isPadding) == "" {
			return err
		}
	}
}

func (j *jsonReader) document() error {
	start, top, kept := j.line, j.columns.named(""), j.kept
	j.found, j.unclear = j.found[:0], nil
	if _, err := j.value(place{key: top, set: top}); err != nil || j.unclear != nil {
		return cmp.Or(err, j.unclear)
	}
	if len(j.found) == 0 && strings.TrimSpace(start) != "[]" && !strings.Contains(strings.ToLower(start), `"metadata"`) {
		return fmt.Errorf("%s has no cidr, network, ip, address or prefix: check that this is a list", text.Quote(start))
	}
	j.kept = kept
	for _, w := range j.found {
		j.noteSet(keyColumn, w.set.name)
		j.keep(w.row)
	}
	return nil
}

// place is where a value stands in its document.
type place struct {
	depth, listed int
	key           *column
	set           *column // the nearest key above that says more than "addresses"
}

func (j *jsonReader) token() (json.Token, error) {
	j.allowValue()
	token, err := j.tokens.Token()
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errors.New("the JSON is cut short: check the download")
	} else if err != nil {
		return nil, fmt.Errorf("this is not valid JSON (%w): check the download", err)
	}
	return token, j.spend(1)
}

// value reads one value, and returns the fields in it that are not about entries of its own.
func (j *jsonReader) value(at place) (fields []field, err error) {
	const deepest = 32
	token, err := j.token()
	switch {
	case err != nil:
		return nil, err
	case at.depth > deepest:
		return nil, errors.New("the JSON is nested too deeply: check that this is a list")
	case token == json.Delim('['):
		fields, err = j.array(at)
	case token == json.Delim('{'):
		fields, err = j.object(at)
	case token == nil:
		return nil, nil
	default:
		return []field{{column: at.key, value: fmt.Sprint(token)}}, nil
	}
	if err == nil {
		_, err = j.token() // the closing bracket
	}
	return fields, err
}

func (j *jsonReader) note(entry netipx.IPRange, at place) {
	j.found, j.seen, j.kept = append(j.found, jsonRow{row{IPRange: entry}, at.set, at.listed}), j.seen+1, j.kept+1
}

func (j *jsonReader) array(at place) (fields []field, _ error) {
	first, addresses, isPair := len(j.found), 0, at.listed == at.depth && at.depth > 0 || at.key.folded == "range"
	at.depth++
	at.listed = at.depth
	for j.tokens.More() {
		inner, err := j.value(at)
		if err != nil {
			return nil, err
		} else if len(inner) != 1 || inner[0].depth > 0 { // an object in an array is about itself alone
			continue
		}
		if entry, err := parseRange(inner[0].value); err == nil {
			j.note(entry, at)
			addresses++
		} else if len(fields) < mostFields {
			fields = append(fields, field{column: at.key, value: inner[0].value, depth: inArray})
		}
	}
	switch {
	case len(fields) > 0 && (addresses > 0 || isEntry(fields[0].value) || (at.key.is(roleAddress) || at.depth == 1) && isMistyped(fields[0].value)):
		_, err := ParseRange(fields[0].value)
		return nil, err
	case addresses == 2 && isPair && isSingle(j.found[first].IPRange):
		return nil, fmt.Errorf("%s and the address after it could be a range: write it like \"192.0.2.4-192.0.2.9\"", j.found[first].From())
	}
	return fields, nil
}

func (j *jsonReader) object(at place) ([]field, error) {
	first, unclear := len(j.found), j.unclear
	var fields []field
	for j.tokens.More() {
		inner, err := j.member(at)
		if err != nil {
			return nil, err
		}
		fields = append(fields, inner[:min(len(inner), mostFields-len(fields))]...)
	}
	switch entry, err := j.ownEntry(fields); {
	case err != nil:
		return nil, err
	case entry.IsValid():
		j.unclear = unclear // what is below an entry describes it
		return nil, j.record(entry, at, first, fields)
	case first == len(j.found):
		for i := range fields {
			fields[i].depth = inObject
		}
		return fields, nil
	}
	fields = slices.DeleteFunc(fields, func(f field) bool { return f.depth == inObject && !f.is(roleLength) }) // about a sibling
	for i, f := range fields {
		if len(j.found) > first+1 && isNumber(f.value) && !f.is(roleLength) && f.asks == noVerdict { // most likely their count
			fields[i].after = j.columns.named("note")
		}
		fields[i].prose = f.folded == "category" // Microsoft 365 has one named "Allow"
	}
	return nil, j.judgeFrom(first, fields)
}

func (j *jsonReader) member(of place) ([]field, error) {
	token, err := j.token()
	if err != nil {
		return nil, err
	}
	key, _ := token.(string)
	if _, isAddress := addressIn(key); isAddress || key == "nftables" {
		return nil, fmt.Errorf("JSON with the key %s is not understood: write an entry a line", text.Quote(key))
	}
	at, first := place{depth: of.depth + 1, listed: of.listed, key: j.columns.named(key), set: of.set}, len(j.found)
	if !at.key.is(roleAddress) {
		at.set = at.key
	}
	fields, err := j.value(at)
	if at.key.folded == "error" && len(fields) > 0 && !slices.Contains([]string{"", "false", "0"}, strings.ToLower(fields[0].value)) {
		return nil, fmt.Errorf("this is not a list, but the error %s: check the download", text.Quote(fields[0].value))
	}
	return fields, cmp.Or(err, j.judgeFrom(first, []field{{column: keyColumn, value: key, phrase: true}}))
}

func (j *jsonReader) judgeFrom(first int, fields []field) (err error) {
	for i := first; i < len(j.found) && err == nil; i++ {
		err = j.judge(&j.found[i].row, fields)
	}
	return err
}

// ownEntry returns the entry that an object's own members give, if they give one.
func (j *jsonReader) ownEntry(fields []field) (entry netipx.IPRange, err error) {
	candidates := indexes(fields, func(f field) bool {
		_, isAddress := addressIn(f.value)
		return f.depth == 0 && (isAddress && (f.is(roleAddressLike) || isEntry(f.value)) || f.is(roleAddress) && strings.ContainsAny(f.value, ".:"))
	})
	if len(candidates) == 0 {
		return entry, nil
	}
	l, ok := findLayout(fields, candidates)
	if !ok || !fields[l.entry].is(roleAddressLike|roleSource|roleStart) {
		j.unclear = cmp.Or(j.unclear, fmt.Errorf("%s may or may not be an entry: name its key, and no other, \"cidr\" or \"ip\"", text.Quote(fields[candidates[0]].value)))
		return entry, nil
	}
	if entry, err = l.cut(fields); err != nil {
		return entry, err
	}
	fields[l.entry] = field{column: keyColumn, value: fields[l.entry].column.name, phrase: true}
	return withMask(entry, fields)
}

// record takes an object that is an entry. The addresses below it describe it, unless they are a list or have a verdict.
func (j *jsonReader) record(entry netipx.IPRange, at place, first int, fields []field) error {
	j.found = j.found[:first+len(slices.DeleteFunc(j.found[first:], func(w jsonRow) bool {
		return w.set.asks == noVerdict && (w.listed <= at.depth || w.set.is(roleRemark))
	}))]
	if len(j.found) > first && j.selection == "" {
		return fmt.Errorf("%s stands beside a list: name the key of one with \"select\"", FormatRange(entry))
	}
	if err := j.judgeFrom(first, slices.DeleteFunc(slices.Clone(fields), func(f field) bool { return f.column == keyColumn })); err != nil {
		return err
	}
	j.note(entry, at)
	return j.judgeFrom(len(j.found)-1, fields)
}
