package policy

import (
	"encoding/json"

	"go.yaml.in/yaml/v3"
)

// toJSON rewrites YAML that Format printed, and keeps the order of its keys.
func toJSON(source []byte) (json.RawMessage, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(source, &document); err != nil {
		return nil, err
	}
	return appendJSON(nil, document.Content[0]), nil
}

func appendJSON(out []byte, n *yaml.Node) []byte {
	if n.Kind == yaml.ScalarNode {
		if (n.Tag == "!!int" || n.Tag == "!!bool") && json.Valid([]byte(n.Value)) {
			return append(out, n.Value...)
		}
		quoted, _ := json.Marshal(n.Value) // a string always marshals
		return append(out, quoted...)
	}
	brackets, separators := "[]", ",,"
	if n.Kind == yaml.MappingNode {
		brackets, separators = "{}", ",:"
	}
	out = append(out, brackets[0])
	for i, item := range n.Content {
		if i > 0 {
			out = append(out, separators[i%2])
		}
		out = appendJSON(out, item)
	}
	return append(out, brackets[1])
}
