package policy

import (
	"strings"
)

// Flag is a condition as the command line has it.
type Flag struct {
	Name, Usage string
	IsSwitch    bool               // it means true when given no value
	Set         func(string) error // adds to the condition; its error starts with the value
}

// Flags returns a flag for each condition, which fills in c.
func (c *Conditions) Flags() (flags []Flag) {
	for _, row := range c.table() {
		_, isSwitch := row.test.(choice)
		set := func(text string) error {
			if err := row.decode(&decoder{})(row.key, &node{kind: scalar, text: text}); err != nil {
				return Invalidf("%s", strings.TrimPrefix(err.Error(), row.key+" "))
			}
			return nil
		}
		flags = append(flags, Flag{Name: row.flagName(), Usage: row.usage, IsSwitch: isSwitch, Set: set})
	}
	return flags
}

func (row condition) flagName() string { return strings.ReplaceAll(row.key, "_", "-") }

// DropCommand returns the command line that drops what the conditions match.
// It holds nothing that a shell treats specially, but for the quoted escapes of an odd DNS name.
func (c *Conditions) DropCommand() string {
	words := []string{"xdplimit", "drop"}
	for _, row := range c.given() {
		flag, argument := "--"+row.flagName(), row.argument()
		if _, isSwitch := row.test.(choice); isSwitch {
			words = append(words, flag+when(argument == "false", "=false"))
		} else {
			words = append(words, flag, argument)
		}
	}
	return strings.Join(words, " ")
}
