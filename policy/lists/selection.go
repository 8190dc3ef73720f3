package lists

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
)

// Selection says which rows of a list to take. It is comparable, and the empty one takes a whole list.
// A single value stands for itself. Any other selection is a zero byte, which no list can hold, and its JSON.
type Selection string

// Every selects all sets and countries of a list.
const Every Selection = "*"

// Select returns the selection of rows that have one of the values in each of the columns.
// The column "" stands for any column, and must be the only one.
func Select(values map[string][]string) (Selection, error) {
	bare, hasBare := values[""]
	var shape any = values
	for _, some := range values {
		if len(some) == 0 || slices.Contains(some, "") || strings.Contains(strings.Join(some, ""), "\x00") {
			return "", errors.New("has an empty value: write it like DE, [DE, FR] or {country: [DE, FR]}")
		}
	}
	switch {
	case len(values) == 0:
		return "", nil
	case hasBare && len(values) > 1:
		return "", errors.New("names a column for some values and not for others: name it for all")
	case len(values) > mostColumns:
		return "", errors.New("names too many columns: keep at most 16")
	case len(bare) == 1:
		return Selection(bare[0]), nil
	case hasBare:
		shape = bare
	}
	encoded, err := json.Marshal(shape)
	return Selection("\x00" + string(encoded)), err
}

// Values is the inverse of Select.
func (s Selection) Values() map[string][]string {
	if s == "" {
		return nil
	}
	encoded, _ := s.MarshalJSON()
	values, _ := selectedIn(encoded) // Select made it
	return values
}

func selectedIn(encoded []byte) (values map[string][]string, err error) {
	var one string
	var several []string
	switch {
	case json.Unmarshal(encoded, &one) == nil && one == "":
		return nil, nil
	case one != "":
		return map[string][]string{"": {one}}, nil
	case json.Unmarshal(encoded, &several) == nil:
		return map[string][]string{"": several}, nil
	}
	return values, json.Unmarshal(encoded, &values)
}

// MarshalJSON gives a string, an array or an object. Each is valid in a policy file too.
func (s Selection) MarshalJSON() ([]byte, error) {
	if encoded, ok := strings.CutPrefix(string(s), "\x00"); ok {
		return []byte(encoded), nil
	}
	return json.Marshal(string(s))
}

// UnmarshalJSON reads what MarshalJSON gives.
func (s *Selection) UnmarshalJSON(encoded []byte) error {
	values, err := selectedIn(encoded)
	if err == nil {
		*s, err = Select(values)
	}
	return err
}

// String prints the selection for people: "DE, FR" or "country=DE, FR".
func (s Selection) String() string {
	if !strings.HasPrefix(string(s), "\x00") {
		return string(s)
	}
	var terms []string
	values := s.Values()
	for _, name := range slices.Sorted(maps.Keys(values)) {
		terms = append(terms, strings.TrimPrefix(name+"=", "=")+strings.Join(values[name], ", "))
	}
	return strings.Join(terms, "; ")
}
