package server

import (
	"slices"

	"github.com/brokerkit/brokerkit"
)

// aclIndex finds the rules that cover a resource without going through them all.
type aclIndex struct {
	all      []brokerkit.ACL
	literal  map[brokerkit.Resource][]brokerkit.ACL
	prefixed map[brokerkit.Resource][]brokerkit.ACL
	// lengths holds the distinct lengths of the prefixes, in ascending order.
	lengths []int
}

// aclIndex returns the index of the current rules. It is rebuilt when the metadata has a different
// slice of them.
func (s *Server) aclIndex() *aclIndex {
	all := s.Node.Metadata().ACLs()
	if x := s.acls.Load(); x != nil && len(x.all) == len(all) && (len(all) == 0 || &x.all[0] == &all[0]) {
		return x
	}
	x := &aclIndex{all: all, literal: map[brokerkit.Resource][]brokerkit.ACL{}, prefixed: map[brokerkit.Resource][]brokerkit.ACL{}}
	for _, rule := range all {
		if r := rule.Resource; rule.Prefixed {
			x.prefixed[r] = append(x.prefixed[r], rule)
			x.lengths = append(x.lengths, len(r.Name))
		} else {
			x.literal[r] = append(x.literal[r], rule)
		}
	}
	slices.Sort(x.lengths)
	x.lengths = slices.Compact(x.lengths)
	s.acls.Store(x)
	return x
}

// covering returns the rules that apply to r: by its name, by "*", or by a prefix.
func (x *aclIndex) covering(r brokerkit.Resource) (rules []brokerkit.ACL) {
	add := func(more []brokerkit.ACL) {
		if rules == nil {
			rules = slices.Clip(more)
		} else {
			rules = append(rules, more...)
		}
	}
	add(x.literal[r])
	if r.Name != "*" {
		add(x.literal[brokerkit.Resource{Kind: r.Kind, Name: "*"}])
	}
	for _, n := range x.lengths {
		if n <= len(r.Name) {
			add(x.prefixed[brokerkit.Resource{Kind: r.Kind, Name: r.Name[:n]}])
		}
	}
	return rules
}
