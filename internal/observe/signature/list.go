package signature

import (
	"encoding/json"

	"github.com/xdplimit/xdplimit/policy"
)

// List is signatures. In JSON each has the keys and values that a rule in a file would.
type List []policy.Conditions

// MarshalJSON gives [] for none.
func (l List) MarshalJSON() (data []byte, err error) {
	each := make([]json.RawMessage, len(l))
	for i := range l {
		if each[i], err = l[i].FormatJSON(); err != nil {
			return nil, err
		}
	}
	return json.Marshal(each)
}

// UnmarshalJSON reads each signature as a rule.
func (l *List) UnmarshalJSON(data []byte) error {
	var rules []map[string]any
	if err := json.Unmarshal(data, &rules); err != nil {
		return err
	}
	*l = nil
	for _, rule := range rules {
		rule["name"] = "signature"
		text, err := json.Marshal(map[string]any{"rules": []any{rule}})
		if err != nil {
			return err
		}
		p, err := policy.Parse(text, "signatures", "")
		if err != nil {
			return err
		}
		*l = append(*l, p.Rules[0].Conditions)
	}
	return nil
}
