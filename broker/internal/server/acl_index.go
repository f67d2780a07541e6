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
	// lengths holds those of the prefixes, in order.
	lengths []int
}

func (s *Server) aclIndex() *aclIndex {
	all := s.Node.Metadata().ACLs()
	if x := s.acls.Load(); x != nil && len(x.all) == len(all) && (len(all) == 0 || &x.all[0] == &all[0]) {
		return x
	}
	x := &aclIndex{all: all, literal: map[brokerkit.Resource][]brokerkit.ACL{}, prefixed: map[brokerkit.Resource][]brokerkit.ACL{}}
	for _, rule := range all {
		if r := rule.Resource; rule.Prefixed {
			x.prefixed[r], x.lengths = append(x.prefixed[r], rule), append(x.lengths, len(r.Name))
		} else {
			x.literal[r] = append(x.literal[r], rule)
		}
	}
	slices.Sort(x.lengths)
	x.lengths = slices.Compact(x.lengths)
	s.acls.Store(x)
	return x
}

func (x *aclIndex) covering(r brokerkit.Resource) (rules []brokerkit.ACL) {
	add := func(more []brokerkit.ACL) {
		if rules == nil {
			rules = slices.Clip(more)
		} else {
			rules = append(rules, more...)
		}
	}
	if add(x.literal[r]); r.Name != "*" {
		add(x.literal[brokerkit.Resource{Kind: r.Kind, Name: "*"}])
	}
	for _, n := range x.lengths {
		if n <= len(r.Name) {
			add(x.prefixed[brokerkit.Resource{Kind: r.Kind, Name: r.Name[:n]}])
		}
	}
	return rules
}
