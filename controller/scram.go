package controller

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// SetSCRAMCredentials stores each credential that it can, in place of any that its user has for
// that mechanism, and returns an error or nil for each. It needs format 2.
func (n *Node) SetSCRAMCredentials(ctx context.Context, credentials []brokerkit.SCRAMCredential) ([]error, error) {
	return n.alterCredentials(ctx, opSetCredentials, credentials)
}

// RemoveSCRAMCredentials removes the stored credentials that have the same user and mechanism as
// those given, and returns an error or nil for each.
func (n *Node) RemoveSCRAMCredentials(ctx context.Context, credentials []brokerkit.SCRAMCredential) ([]error, error) {
	return n.alterCredentials(ctx, opRemoveCredentials, credentials)
}

func (n *Node) alterCredentials(ctx context.Context, how op, credentials []brokerkit.SCRAMCredential) ([]error, error) {
	// JSON would alter a name that is not UTF-8, so each credential is checked before it is sent.
	req := request{Op: how}
	errs := make([]error, len(credentials))
	for i, c := range credentials {
		errs[i] = controllercore.CheckCredential(controllercore.Credential(c), how == opRemoveCredentials)
		if errs[i] == nil {
			req.Credentials = append(req.Credentials, controllercore.Credential(c))
		}
	}
	r, err := n.adminCall(ctx, req)
	if err != nil {
		return nil, err
	}
	for i := range errs {
		if errs[i] != nil {
			continue
		}
		errs[i] = r.Outcomes[0].Refusal.Err()
		r.Outcomes = r.Outcomes[1:]
		if r.retried && errors.Is(errs[i], ErrUnknownCredential) {
			errs[i] = nil // an earlier try removed it
		}
	}
	return errs, nil
}

// SCRAMCredential returns the one that is stored for a user and a mechanism.
func (m *Metadata) SCRAMCredential(user, mechanism string) (brokerkit.SCRAMCredential, bool) {
	c := m.image.Credentials[controllercore.CredentialKey(user, mechanism)]
	if c == nil {
		return brokerkit.SCRAMCredential{}, false
	}
	return brokerkit.SCRAMCredential(*c), true
}

// SCRAMCredentials returns all that are stored, in order of user and then of mechanism.
func (m *Metadata) SCRAMCredentials() []brokerkit.SCRAMCredential {
	all := make([]brokerkit.SCRAMCredential, 0, len(m.image.Credentials))
	for _, c := range m.image.Credentials {
		all = append(all, brokerkit.SCRAMCredential(*c))
	}
	slices.SortFunc(all, func(a, b brokerkit.SCRAMCredential) int {
		return cmp.Or(cmp.Compare(a.User, b.User), cmp.Compare(a.Mechanism, b.Mechanism))
	})
	return all
}
