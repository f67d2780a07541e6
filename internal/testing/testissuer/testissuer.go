// Package testissuer is an OAuth issuer for tests: it signs tokens, and serves its key set and a
// token endpoint on loopback.
package testissuer

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/stretchr/testify/require"
)

// The issuer and the audience that tokens have.
const (
	Name     = "https://issuer.test"
	Audience = "brokers"
)

// Claims holds those of a token, by name. One that is nil is left out.
type Claims map[string]any

// An Issuer lasts for one test.
type Issuer struct {
	// Lifetime is that of the tokens from the endpoint. Set it before Serve.
	Lifetime time.Duration
	// Fetches counts the requests for the key set, and Issued those for tokens.
	Fetches, Issued atomic.Int32
	// Down makes the key set unavailable.
	Down atomic.Bool

	t   testing.TB
	mu  sync.Mutex
	key jose.JSONWebKey
}

// New returns an issuer with one key.
func New(t testing.TB) *Issuer {
	i := &Issuer{t: t, Lifetime: time.Hour}
	i.Rotate()
	return i
}

// Rotate replaces the key.
func (i *Issuer) Rotate() {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(i.t, err)
	i.mu.Lock()
	defer i.mu.Unlock()
	i.key = jose.JSONWebKey{Key: key, KeyID: rand.Text(), Algorithm: string(jose.RS256), Use: "sig"}
}

// Key returns the private key.
func (i *Issuer) Key() jose.JSONWebKey {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.key
}

// KeySet returns the public key as a JSON web key set.
func (i *Issuer) KeySet() []byte {
	key := i.Key()
	text, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key.Public()}})
	require.NoError(i.t, err)
	return text
}

// KeySetFile writes the key set to a new file.
func (i *Issuer) KeySetFile() string {
	path := filepath.Join(i.t.TempDir(), "keys.json")
	require.NoError(i.t, os.WriteFile(path, i.KeySet(), 0o600))
	return path
}

// Token returns one for a user, whose claims differ from the usual by changes.
func (i *Issuer) Token(user string, lifetime time.Duration, changes Claims) string {
	return Sign(i.t, jose.SigningKey{Algorithm: jose.RS256, Key: i.Key()}, user, lifetime, changes)
}

// Sign is [Issuer.Token] with any key.
func Sign(t testing.TB, key jose.SigningKey, user string, lifetime time.Duration, changes Claims) string {
	claims := Claims{"iss": Name, "aud": Audience, "sub": user, "iat": time.Now().Unix(), "exp": time.Now().Add(lifetime).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	signer, err := jose.NewSigner(key, nil)
	require.NoError(t, err)
	token, err := jwt.Signed(signer).Claims(map[string]any(claims)).Serialize()
	require.NoError(t, err)
	return token
}

// Serve returns the URLs of the key set, and of an endpoint that gives any client a token in its own name.
func (i *Issuer) Serve() (keySet, tokens string) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /keys", func(w http.ResponseWriter, _ *http.Request) {
		i.Fetches.Add(1)
		if i.Down.Load() {
			http.Error(w, "down", http.StatusServiceUnavailable)
			return
		}
		_, _ = w.Write(i.KeySet())
	})
	mux.HandleFunc("POST /token", func(w http.ResponseWriter, r *http.Request) {
		i.Issued.Add(1)
		client, _, _ := r.BasicAuth()
		_ = json.NewEncoder(w).Encode(map[string]string{"access_token": i.Token(client, i.Lifetime, nil)})
	})
	server := httptest.NewServer(mux)
	i.t.Cleanup(server.Close)
	return server.URL + "/keys", server.URL + "/token"
}
