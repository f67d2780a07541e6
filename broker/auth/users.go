package auth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/xdg-go/scram"
)

// scramIterations is Kafka's default. Clients repeat the work for each connection.
const scramIterations = 4096

var scramHashes = map[string]scram.HashGeneratorFcn{MechanismScramSHA256: scram.SHA256, MechanismScramSHA512: scram.SHA512}

// users is the authenticator that [Users] returns. It keeps no password, only what is derived from them.
type users struct {
	mechanisms []string
	// secret is a random key, from which the digests and the salts are derived.
	secret []byte
	// digests holds a keyed hash of each user's password, for PLAIN.
	digests map[string][]byte
	// scramCredentials is by mechanism, then by user.
	scramCredentials map[string]map[string]scram.StoredCredentials
}

// Users returns an [Authenticator] for passwords by user name. It offers the given
// mechanisms, or with none both kinds of SCRAM. A user's principal is User:NAME.
//
// With SCRAM it also admits the users in [Login.Stored], whose credential takes the place of a
// password given here. So the map may be empty.
func Users(passwords map[string]string, mechanisms ...string) (Authenticator, error) {
	if len(mechanisms) == 0 {
		mechanisms = []string{MechanismScramSHA256, MechanismScramSHA512}
	}
	u := &users{
		mechanisms: slices.Clone(mechanisms), secret: []byte(rand.Text()),
		digests: map[string][]byte{}, scramCredentials: map[string]map[string]scram.StoredCredentials{},
	}
	for _, mechanism := range mechanisms {
		if scramHashes[mechanism] != nil {
			u.scramCredentials[mechanism] = map[string]scram.StoredCredentials{}
		} else if mechanism != MechanismPlain {
			return nil, fmt.Errorf("auth: the mechanism %q is not %s, %s or %s", mechanism, MechanismPlain, MechanismScramSHA256, MechanismScramSHA512)
		}
	}
	for name, password := range passwords {
		if err := u.add(name, password); err != nil {
			return nil, fmt.Errorf("auth: user %q: %w", name, err)
		}
	}
	return u, nil
}

func (u *users) add(name, password string) error {
	if name == "" || password == "" {
		return errors.New("neither a name nor a password may be empty")
	}
	u.digests[name] = u.digest("password", password)
	for mechanism, stored := range u.scramCredentials {
		// Kafka's clients hash the password as it is, without SASLprep.
		client, err := scramHashes[mechanism].NewClientUnprepped(name, password, "")
		if err == nil {
			stored[name], err = client.GetStoredCredentialsWithError(u.keyFactors(mechanism, name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (u *users) digest(purpose, text string) []byte {
	return mac(sha256.New, u.secret, purpose+"\x00"+text)
}

// keyFactors returns a stable salt and an iteration count for any name, known or not, so that an exchange
// does not reveal which users exist.
func (u *users) keyFactors(mechanism, name string) scram.KeyFactors {
	return scram.KeyFactors{Salt: string(u.digest(mechanism, name)), Iters: scramIterations}
}

// Format keeps the derived keys out of logs.
func (u *users) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "%d users of %v", len(u.digests), u.mechanisms)
}

func (u *users) Mechanisms() []string { return slices.Clone(u.mechanisms) }

func (u *users) Begin(ctx context.Context, login Login) (Exchange, error) {
	if !slices.Contains(u.mechanisms, login.Mechanism) {
		return nil, fmt.Errorf("the mechanism %q is not offered", login.Mechanism)
	}
	if login.Mechanism == MechanismPlain {
		return Plain(u.checkPlain).Begin(ctx, login)
	}
	return beginSCRAM(scramHashes[login.Mechanism], func(name string) (scram.StoredCredentials, bool, error) {
		return u.lookUp(ctx, login, name)
	})
}

// lookUp returns credentials for every name. Those of a user that does not exist match no password.
func (u *users) lookUp(ctx context.Context, login Login, name string) (_ scram.StoredCredentials, exists bool, _ error) {
	if login.Stored != nil {
		c, ok, err := login.Stored.SCRAMCredential(ctx, name, login.Mechanism)
		if ok || err != nil {
			factors := scram.KeyFactors{Salt: string(c.Salt), Iters: c.Iterations}
			return scram.StoredCredentials{KeyFactors: factors, StoredKey: c.StoredKey, ServerKey: c.ServerKey}, ok, err
		}
	}
	if credentials, ok := u.scramCredentials[login.Mechanism][name]; ok {
		return credentials, true, nil
	}
	return scram.StoredCredentials{KeyFactors: u.keyFactors(login.Mechanism, name), StoredKey: u.secret, ServerKey: u.secret}, false, nil
}

func (u *users) checkPlain(_ context.Context, c Credentials) error {
	if !hmac.Equal(u.digest("password", c.Password), u.digests[c.Username]) {
		return loginError(c.Username, u.digests[c.Username] != nil)
	}
	return nil
}

// loginError says why a login failed. It quotes the name only if that user exists: any other name may be a
// password typed in the wrong place.
func loginError(name string, exists bool) error {
	if !exists {
		return errors.New("there is no such user")
	}
	return fmt.Errorf("the password of %q is wrong", name)
}
