package controller

import (
	"context"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// AddACLs stores each rule that it can, and returns an error or nil for each. A rule that
// exists is no error. The controller only keeps the rules: an authorizer applies them.
func (n *Node) AddACLs(ctx context.Context, acls []brokerkit.ACL) ([]error, error) {
	// JSON would alter a rule that is not UTF-8, so such a rule is refused here.
	errs := slicex.Map(acls, controllercore.CheckACL)
	var valid []brokerkit.ACL
	for i, a := range acls {
		if errs[i] == nil {
			valid = append(valid, a)
		}
	}
	r, err := n.adminCall(ctx, request{Op: opAddACLs, ACLs: valid})
	if err != nil {
		return nil, err
	}
	for i := range errs {
		if errs[i] == nil {
			errs[i] = r.Outcomes[0].Refusal.Err()
			r.Outcomes = r.Outcomes[1:]
		}
	}
	return errs, nil
}

// RemoveACLs removes those of the rules that exist.
func (n *Node) RemoveACLs(ctx context.Context, acls []brokerkit.ACL) error {
	_, err := n.adminCall(ctx, request{Op: opRemoveACLs, ACLs: acls})
	return err
}

// ACLs returns every rule. Until the rules change, it returns the same slice.
func (m *Metadata) ACLs() []brokerkit.ACL { return m.image.ACLs }
