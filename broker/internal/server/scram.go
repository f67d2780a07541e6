package server

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"hash"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/auth"
)

// DescribeUserScramCredentials and AlterUserScramCredentials, version 0 (KIP-554).

// These give the name and the hash of each mechanism's number on the wire.
var (
	scramMechanisms = map[int8]string{1: auth.MechanismScramSHA256, 2: auth.MechanismScramSHA512}
	scramHashes     = map[int8]func() hash.Hash{1: sha256.New, 2: sha512.New}
)

// storedUsers shows an authenticator the credentials in the cluster's store.
type storedUsers struct{ server *Server }

// SCRAMCredential waits for the broker to join, since a client takes a refusal as final.
func (u storedUsers) SCRAMCredential(ctx context.Context, user, mechanism string) (c brokerkit.SCRAMCredential, ok bool, err error) {
	if u.server.isPeerUser(user) {
		return c, false, nil
	}
	if err := u.server.Node.Ready(ctx); err != nil {
		return c, false, fmt.Errorf("%w: the broker has not joined its cluster", auth.ErrUnavailable)
	}
	c, ok = u.server.Node.Metadata().SCRAMCredential(user, mechanism)
	return c, ok, nil
}

// isPeerUser reports whether brokers log in under the name. They do so before they have read the
// store, and nobody who can write users there may become a broker by that.
func (s *Server) isPeerUser(user string) bool { return slices.Contains(s.Peers, "User:"+user) }

func (s *Server) describeSCRAM(_ context.Context, from caller, req *kmsg.DescribeUserSCRAMCredentialsRequest, resp *kmsg.DescribeUserSCRAMCredentialsResponse) {
	md := s.Node.Metadata()
	var users []string
	for _, u := range req.Users {
		users = append(users, u.Name)
	}
	if len(users) == 0 {
		for _, c := range md.SCRAMCredentials() {
			if !from.memory.Spend(entryCost + textCost(len(c.User))) {
				return
			}
			users = append(users, c.User)
		}
		users = slices.Compact(users)
	}
	users, repeated := distinct(users)
	for _, user := range users {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user}
		for number := int8(1); scramMechanisms[number] != "" && !repeated[user]; number++ {
			if c, ok := md.SCRAMCredential(user, scramMechanisms[number]); ok {
				info := kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{Mechanism: number, Iterations: int32(c.Iterations)}
				result.CredentialInfos = append(result.CredentialInfos, info)
			}
		}
		if repeated[user] {
			result.ErrorCode, result.ErrorMessage = s.errorCodeAndMessage(errDuplicateUser)
		} else if len(result.CredentialInfos) == 0 {
			result.ErrorCode, result.ErrorMessage = s.errorCodeAndMessage(refuse(kerr.ResourceNotFound, "the store has no credential for %q", user))
		}
		resp.Results = append(resp.Results, result)
	}
}

var errDuplicateUser = refuse(kerr.DuplicateResource, "a request may name a user only once")

// distinct returns names without their repeats, and which had some.
func distinct(names []string) (once []string, repeated map[string]bool) {
	repeated = make(map[string]bool, len(names))
	for _, name := range names {
		_, seen := repeated[name]
		repeated[name] = seen
		if !seen {
			once = append(once, name)
		}
	}
	return once, repeated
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
	c.StoredKey, c.ServerKey = stored.Sum(nil), derive("Server Key")
	return c, nil
}
