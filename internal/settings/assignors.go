package settings

import (
	"fmt"
	"slices"
	"strings"
)

// builtInAssignors are the strategies that every coordinator has.
var builtInAssignors = []string{"uniform", "range"}

// CheckAssignors returns an error unless each of [Groups.ConsumerAssignors] is built in, or is one
// of a program's own. The error reads on from the setting's name.
func (g Groups) CheckAssignors(own ...string) error {
	known := slices.Concat(builtInAssignors, own)
	for _, name := range g.ConsumerAssignors {
		if !slices.Contains(known, name) {
			return fmt.Errorf("has %q, which is not one of %s", name, strings.Join(known, ", "))
		}
	}
	return nil
}

// ExcludedAssignors returns the built-in assignors that [Groups.ConsumerAssignors] leaves out.
func (g Groups) ExcludedAssignors() []string {
	return slices.DeleteFunc(slices.Clone(builtInAssignors), func(name string) bool { return slices.Contains(g.ConsumerAssignors, name) })
}
