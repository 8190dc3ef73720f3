package lists

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/oschwald/maxminddb-golang/v2"
	"go4.org/netipx"

	"github.com/xdplimit/xdplimit/policy/internal/text"
)

// mmdbPaths say where the publishers of MaxMind-format databases keep what can be selected. The first that a record has counts.
var mmdbPaths = []struct {
	column string
	paths  [][]string
}{
	{"country", [][]string{{"country", "iso_code"}, {"country_code"}, {"country"}}},
	{"continent", [][]string{{"continent", "code"}, {"continent_code"}, {"continent"}}},
	{"asn", [][]string{{"autonomous_system_number"}, {"traits", "autonomous_system_number"}, {"asn"}}},
}

// isBinary is true for the start of a database, whose tree has zero bytes. UTF-16 has them too, after its mark.
func isBinary(start []byte) bool {
	return bytes.IndexByte(start, 0) >= 0 && !bytes.HasPrefix(start, []byte("\xff\xfe")) && !bytes.HasPrefix(start, []byte("\xfe\xff"))
}

func openMMDB(from io.Reader) (*maxminddb.Reader, error) {
	const largest, tarMark = 512 << 20, 257
	data, err := io.ReadAll(io.LimitReader(from, largest+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > largest:
		return nil, errors.New("it is no text, and larger than the 512 MiB that a database may have: check that this is the right file")
	case !bytes.Contains(data, []byte("\xab\xcd\xefMaxMind.com")), bytes.HasPrefix(data[min(len(data), tarMark):], []byte("ustar")):
		return nil, fmt.Errorf("%w; if it is an .mmdb file, check that it is whole", text.ErrBinary)
	}
	return maxminddb.OpenBytes(data)
}

// mmdb reads each network as a row. It joins neighbours that are selected alike, since a database of cities splits a country finely.
func (r *reader) mmdb(from io.Reader) error {
	db, err := openMMDB(from)
	if err != nil {
		return err
	}
	var last row
	records, networks := map[uintptr]uint64{}, uint(0) // the hits of each record
	for result := range db.Networks() {
		hits, known := records[result.Offset()]
		if !known {
			hits, err = r.mmdbRecord(result)
			records[result.Offset()] = hits
		}
		if networks++; networks > 2*db.Metadata.NodeCount+1 { // more than a tree has leaves
			err = errors.New("its tree has a loop")
		}
		if err = cmp.Or(result.Err(), err); err != nil {
			return fmt.Errorf("the database is damaged (%w): download it again", err)
		}
		next := row{IPRange: netipx.RangeOfPrefix(result.Prefix()), hits: hits}
		if last.hits == hits && last.To().Next() == next.From() {
			next.IPRange = netipx.IPRangeFrom(last.From(), next.To())
		} else if last.IsValid() {
			r.keep(last)
		}
		if last = next; r.kept > MaxEntries {
			return errTooManyEntries
		}
	}
	if last.IsValid() {
		r.rows++
		r.keep(last)
	}
	return nil
}

func (r *reader) mmdbRecord(result maxminddb.Result) (hits uint64, _ error) {
	var record any
	var w row
	err := result.Decode(&record)
	for _, wanted := range mmdbPaths {
		for _, path := range wanted.paths {
			if value := valueAt(record, path); value != "" {
				r.matchValue(&w, r.columns.named(wanted.column), value)
				break
			}
		}
	}
	return w.hits, err
}

// matchValue lets an AS number be selected with or without its "AS".
func (r *reader) matchValue(w *row, c *column, value string) {
	if number := strings.TrimPrefix(value, "AS"); c.name == "asn" {
		r.match(w, field{column: c, value: number}, noVerdict)
		value = "AS" + number
	}
	r.noteSet(c, value)
	r.match(w, field{column: c, value: value}, noVerdict)
}

// valueAt returns the string or number at a path of keys, or "".
func valueAt(record any, path []string) string {
	for _, key := range path {
		members, _ := record.(map[string]any)
		record = members[key]
	}
	switch record.(type) {
	case string, uint64, uint32:
		return fmt.Sprint(record)
	}
	return ""
}
