package controllercore

import (
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"unicode/utf8"
)

// SCRAM credentials (KIP-554). Every broker holds them all, and is sent those that change.
const (
	// MaxCredentials counts a user once for each mechanism.
	MaxCredentials = 20_000

	minIterations, maxIterations = 4096, 16384 // as in Kafka
	maxUserBytes, maxSaltBytes   = 1024, 1024
)

var scramKeyBytes = map[string]int{"SCRAM-SHA-256": sha256.Size, "SCRAM-SHA-512": sha512.Size}

// Credential is a [brokerkit.SCRAMCredential] as it is stored and sent.
type Credential struct {
	User       string `json:"user"`
	Mechanism  string `json:"mechanism"`
	Iterations int    `json:"iterations,omitzero"`
	Salt       []byte `json:"salt,omitzero"`
	StoredKey  []byte `json:"stored_key,omitzero"`
	ServerKey  []byte `json:"server_key,omitzero"`
}

type credentialDoc struct {
	Version int `json:"version"`
	Credential
}

// CredentialKey returns the key of a credential. A user's name may be any text, so it is hashed.
func CredentialKey(user, mechanism string) string {
	return fmt.Sprintf("%s/%.16x", CredentialsDir, sha256.Sum256(fmt.Appendf(nil, "%q %q", user, mechanism)))
}

func (c *Core) loadCredential(key string, value []byte) error {
	var doc credentialDoc
	if err := decode(value, stateVersion, &doc); err != nil {
		return err
	}
	if own := CredentialKey(doc.User, doc.Mechanism); key != own {
		return fmt.Errorf("the credential in it belongs at %s", own)
	}
	c.credentials[key] = &doc.Credential
	return nil
}

// CheckCredential returns the reason that a credential cannot be stored, if there is one. Of one
// that is to be removed, it looks only at the user and the mechanism.
func CheckCredential(c Credential, remove bool) error {
	keyBytes, known := scramKeyBytes[c.Mechanism]
	switch {
	case c.User == "" || len(c.User) > maxUserBytes || !utf8.ValidString(c.User):
		return refusef(ErrInvalidCredential, "a user's name must be UTF-8, and from 1 to %d bytes", maxUserBytes)
	case !known:
		return refusef(ErrUnknownMechanism, "the mechanism must be SCRAM-SHA-256 or SCRAM-SHA-512")
	case remove:
	case c.Iterations < minIterations || c.Iterations > maxIterations:
		return refusef(ErrInvalidCredential, "a credential must have from %d to %d iterations, not %d", minIterations, maxIterations, c.Iterations)
	case len(c.Salt) == 0 || len(c.Salt) > maxSaltBytes:
		return refusef(ErrInvalidCredential, "a salt must have from 1 to %d bytes", maxSaltBytes)
	case len(c.StoredKey) != keyBytes || len(c.ServerKey) != keyBytes:
		return refusef(ErrInvalidCredential, "the keys of %s must have %d bytes", c.Mechanism, keyBytes)
	}
	return nil
}

// AlterCredentials sets credentials, or removes them.
func (c *Core) AlterCredentials(credentials []Credential, remove bool) []error {
	errs := make([]error, len(credentials))
	for i, credential := range credentials {
		errs[i] = c.alterCredential(credential, remove)
	}
	return errs
}

func (c *Core) alterCredential(credential Credential, remove bool) error {
	if err := CheckCredential(credential, remove); err != nil {
		return err
	}
	key := CredentialKey(credential.User, credential.Mechanism)
	switch exists := c.credentials[key] != nil; {
	case remove && !exists:
		return refusef(ErrUnknownCredential, "the store has no %s credential for %q", credential.Mechanism, credential.User)
	case remove:
		delete(c.credentials, key)
		c.log.Info("SCRAM credential removed", "user", credential.User, "mechanism", credential.Mechanism)
	case c.cfg.Format < accessFormat:
		return c.needAccessFormat("storing a user")
	case !exists && len(c.credentials) >= MaxCredentials:
		return refusef(ErrLimit, "the cluster has %d SCRAM credentials, which is the limit", MaxCredentials)
	default:
		c.credentials[key] = &credential
		c.log.Info("SCRAM credential set", "user", credential.User, "mechanism", credential.Mechanism)
	}
	c.dirty.credentials[key] = true
	return nil
}

func (c *Core) flushCredentials(s *Step) {
	for _, key := range sortedKeys(c.dirty.credentials) {
		w := Write{Key: key}
		if credential := c.credentials[key]; credential != nil {
			w.Value = encode(credentialDoc{stateVersion, *credential})
		}
		s.write(w)
	}
}

// credentialChanges returns [Delta.Credentials].
func (c *Core) credentialChanges(full bool) map[string]*Credential {
	keys := sortedKeys(c.dirty.credentials)
	if full {
		keys = sortedKeys(c.credentials)
	}
	if len(keys) == 0 {
		return nil
	}
	changes := make(map[string]*Credential, len(keys))
	for _, key := range keys {
		changes[key] = c.credentials[key]
	}
	return changes
}
