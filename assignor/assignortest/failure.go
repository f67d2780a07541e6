package assignortest

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/brokerkit/brokerkit/assignor"
)

// A Failure is a fault in a strategy, and a small group that shows it.
type Failure struct { //nolint:errname // it is mainly a result, and is an error only so that Run can return it
	Strategy string
	Property Property
	Detail   string
	Origin   string         // the script and step that first failed
	Group    assignor.Group // shrunk; give it to [Options.Groups] to see the fault again
	Plan     assignor.Plan  // empty if Assign returned none
}

// Error describes the fault, and shows the group as a table and as Go.
func (f *Failure) Error() string {
	return fmt.Sprintf("assignortest: %s breaks %s: %s\nFound in: %s\n\n%s\nTo see it again, add this to Options.Groups:\n\n%s",
		f.Strategy, f.Property, f.Detail, f.Origin, table(f.Group, f.Plan), literal(f.Group))
}

func table(g assignor.Group, plan assignor.Plan) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "TOPIC\tPARTITIONS\tRACKS")
	for _, t := range g.Topics {
		racks := "-"
		if len(t.Racks) > 0 {
			racks = fmt.Sprint(t.Racks)
		}
		fmt.Fprintf(w, "%s\t%d\t%s\n", t.Name, t.Partitions, racks)
	}
	fmt.Fprintln(w, "\nMEMBER\tINSTANCE\tRACK\tSUBSCRIBES\tGENERATION\tOWNED\tGOT")
	for _, m := range g.Members {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%d\t%s\t%s\n",
			m.ID, cmp.Or(m.InstanceID, "-"), cmp.Or(m.Rack, "-"), cmp.Or(strings.Join(m.Topics, " "), "-"),
			m.Generation, formatLists(m.Owned), formatLists(plan.Members[m.ID].Partitions))
	}
	_ = w.Flush() // a Builder does not fail
	return b.String()
}

func formatLists(lists map[string][]int32) string {
	var parts []string
	for _, topic := range sortedKeys(lists) {
		if len(lists[topic]) > 0 {
			parts = append(parts, fmt.Sprintf("%s%v", topic, sorted(lists[topic])))
		}
	}
	return cmp.Or(strings.Join(parts, " "), "nothing")
}

// literal returns g as a Go expression, without its zero fields.
func literal(g assignor.Group) string {
	var b strings.Builder
	field := func(set bool, name string, value any) {
		if set {
			fmt.Fprintf(&b, ", %s: %#v", name, value)
		}
	}
	b.WriteString("assignor.Group{\n\tTopics: []assignor.Topic{\n")
	for _, t := range g.Topics {
		fmt.Fprintf(&b, "\t\t{Name: %q, Partitions: %d", t.Name, t.Partitions)
		if len(t.Racks) > 0 {
			lists := make([]string, len(t.Racks))
			for p, racks := range t.Racks {
				lists[p] = strings.Trim(strings.TrimPrefix(fmt.Sprintf("%#v", racks), "[]string"), "()")
			}
			fmt.Fprintf(&b, ", Racks: [][]string{%s}", strings.Join(lists, ", "))
		}
		b.WriteString("},\n")
	}
	b.WriteString("\t},\n\tMembers: []assignor.Member{\n")
	for _, m := range g.Members {
		fmt.Fprintf(&b, "\t\t{ID: %q", m.ID)
		field(m.InstanceID != "", "InstanceID", m.InstanceID)
		field(m.Rack != "", "Rack", m.Rack)
		field(len(m.Topics) > 0, "Topics", m.Topics)
		if len(m.Owned) > 0 {
			var lists []string
			for _, topic := range sortedKeys(m.Owned) {
				numbers := strings.Trim(fmt.Sprint(m.Owned[topic]), "[]")
				lists = append(lists, fmt.Sprintf("%q: {%s}", topic, strings.ReplaceAll(numbers, " ", ", ")))
			}
			fmt.Fprintf(&b, ", Owned: map[string][]int32{%s}", strings.Join(lists, ", "))
		}
		field(m.Generation != 0, "Generation", m.Generation)
		if m.UserData != nil {
			fmt.Fprintf(&b, ", UserData: []byte(%q)", m.UserData)
		}
		b.WriteString("},\n")
	}
	b.WriteString("\t},\n}")
	return b.String()
}
