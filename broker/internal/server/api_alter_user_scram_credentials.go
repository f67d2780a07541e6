package server

import (
	"cmp"
	"context"
	"crypto/hmac"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// AlterUserScramCredentials, version 0.
//
// It sets and deletes the credentials of stored users.
//
//   - KIP-554: the request.
var alterUserSCRAMCredentialsAPI = api{
	key:        kmsg.AlterUserSCRAMCredentials.Int16(),
	minVersion: 0,
	maxVersion: 0,
	layout:     schema.ParseLayout("[ s 1 ] [ s 5 b b ]"),
	access:     checkedByHandler,
	serve:      handle((*Server).alterSCRAM),
}

// alterSCRAM checks the client's rights itself, since a refusal is given for each user.
func (s *Server) alterSCRAM(ctx context.Context, from caller, req *kmsg.AlterUserSCRAMCredentialsRequest, resp *kmsg.AlterUserSCRAMCredentialsResponse) {
	ctx, cancel := context.WithTimeout(ctx, defaultAdminTimeout)
	defer cancel()
	var users []string
	for _, d := range req.Deletions {
		users = append(users, d.Name)
	}
	for _, u := range req.Upsertions {
		users = append(users, u.Name)
	}
	once, repeated := distinct(users)
	denied := s.require(ctx, from, brokerkit.OpAlter, clusterResource)
	check := func(user string) error {
		if denied == nil && repeated[user] {
			return errDuplicateUser
		}
		return denied
	}

	var deletions, upsertions adminBatch[brokerkit.SCRAMCredential]
	for _, d := range req.Deletions {
		deletions.add(brokerkit.SCRAMCredential{User: d.Name, Mechanism: scramMechanisms[d.Mechanism]}, check(d.Name))
	}
	for _, u := range req.Upsertions {
		credential, err := s.credentialOf(u)
		upsertions.add(credential, cmp.Or(check(u.Name), err))
	}
	deleted, upserted := deletions.errs, upsertions.errs
	if len(deletions.items) > 0 {
		deleted = deletions.outcomes(s.Node.RemoveSCRAMCredentials(ctx, deletions.items))
	}
	if len(upsertions.items) > 0 {
		upserted = upsertions.outcomes(s.Node.SetSCRAMCredentials(ctx, upsertions.items))
	}

	errs := make(map[string]error, len(once))
	for i, err := range slices.Concat(deleted, upserted) {
		errs[users[i]] = err
	}
	for _, user := range once {
		result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: user}
		result.ErrorCode, result.ErrorMessage = s.errorCodeAndMessage(errs[user])
		resp.Results = append(resp.Results, result)
	}
}

// credentialOf derives the keys to store. The salted password, with which one could log in, goes no further.
func (s *Server) credentialOf(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) (brokerkit.SCRAMCredential, error) {
	c := brokerkit.SCRAMCredential{User: u.Name, Mechanism: scramMechanisms[u.Mechanism], Iterations: int(u.Iterations), Salt: u.Salt}
	newHash := scramHashes[u.Mechanism]
	switch {
	case newHash == nil:
		return c, nil // for the controller to refuse
	case s.isPeerUser(u.Name):
		return c, refuse(kerr.UnacceptableCredential, "brokers log in as %q, so its password is set only in their own configuration", u.Name)
	case len(u.SaltedPassword) == 0:
		return c, refuse(kerr.UnacceptableCredential, "the salted password is empty")
	}
	derive := func(purpose string) []byte {
		m := hmac.New(newHash, u.SaltedPassword)
		m.Write([]byte(purpose))
		return m.Sum(nil)
	}
	stored := newHash()
	stored.Write(derive("Client Key"))
	c.StoredKey = stored.Sum(nil)
	c.ServerKey = derive("Server Key")
	return c, nil
}
