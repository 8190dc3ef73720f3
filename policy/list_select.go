package policy

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/xdplimit/xdplimit/policy/lists"
)

// selection is the field of "select". A value may hold a comma, as the name of a company does, so only a list gives several.
func selection(target *lists.Selection) field {
	return func(key string, n *node) (err error) {
		if n.kind == scalar && n.text == "" {
			return nil
		}
		columns, selected := n.items, map[string][]string{}
		if n.kind != mapping || len(columns) == 0 {
			columns = []*node{{kind: sequence, items: n.list()}}
		}
		for _, column := range columns {
			var one string
			selected[column.key] = slices.Clip(selected[column.key]) // a column with no value is an error
			err := items(func(key string, item *node) error {
				err := value(&one, verbatim)(key, item)
				selected[column.key] = append(selected[column.key], one)
				return err
			})(key, column)
			if err != nil {
				return err
			}
		}
		if *target, err = lists.Select(selected); err != nil {
			return fmt.Errorf("%s %w", key, err)
		}
		return nil
	}
}

// ParseSelection reads the values of --select. COLUMN=VALUE names the column of that value and of those after it.
func ParseSelection(words []string) (lists.Selection, error) {
	column, selected := "", map[string][]string{}
	for _, word := range words {
		if name, value, ok := strings.Cut(word, "="); ok {
			column, word = strings.TrimSpace(name), value
		}
		selected[column] = append(selected[column], strings.TrimSpace(word))
	}
	s, err := lists.Select(selected)
	if err != nil {
		return "", Invalidf("--select %w", err)
	}
	return s, nil
}

func formatSelection(s lists.Selection) string {
	quoted := func(values []string) string {
		for i, value := range values {
			values[i] = strconv.Quote(value)
		}
		if len(values) == 1 {
			return values[0]
		}
		return "[" + strings.Join(values, ", ") + "]"
	}
	selected := s.Values()
	if bare, ok := selected[""]; ok {
		return quoted(bare)
	}
	var terms []string
	for _, column := range slices.Sorted(maps.Keys(selected)) {
		terms = append(terms, strconv.Quote(column)+": "+quoted(selected[column]))
	}
	return "{" + strings.Join(terms, ", ") + "}"
}
