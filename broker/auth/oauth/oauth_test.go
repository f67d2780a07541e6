package oauth_test

import (
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/auth/oauth"
	"github.com/brokerkit/brokerkit/internal/testing/testissuer"
)

func config(keySet string) oauth.Config {
	return oauth.Config{KeySet: keySet, Issuer: testissuer.Name, Audiences: []string{"other", testissuer.Audience}}
}

func open(t *testing.T, cfg oauth.Config) auth.Authenticator {
	a, err := oauth.New(cfg)
	require.NoError(t, err)
	return a
}

func send(t *testing.T, a auth.Authenticator, message string) (auth.Step, error) {
	exchange, err := a.Begin(t.Context(), auth.Login{Mechanism: oauth.Mechanism})
	require.NoError(t, err)
	return exchange([]byte(message))
}

func present(t *testing.T, a auth.Authenticator, token string) auth.Step {
	step, err := send(t, a, "n,,\x01auth=Bearer "+token+"\x01\x01")
	require.NoError(t, err)
	return step
}

func TestOnlyTheIssuersTokensForThisAudienceAreAccepted(t *testing.T) {
	issuer := testissuer.New(t)
	a, key := open(t, config(issuer.KeySetFile())), issuer.Key()
	step := present(t, a, issuer.Token("ann", time.Hour, nil))
	require.Equal(t, "User:ann", step.Principal)
	require.WithinDuration(t, time.Now().Add(time.Hour), step.Expires, 10*time.Second)

	stranger := testissuer.New(t).Key()
	stranger.KeyID = key.KeyID
	public, err := x509.MarshalPKIXPublicKey(&key.Key.(*rsa.PrivateKey).PublicKey)
	require.NoError(t, err)
	changed := func(changes testissuer.Claims) string { return issuer.Token("ann", time.Hour, changes) }
	unsigned := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + strings.Split(changed(nil), ".")[1] + "."
	for token, why := range map[string]string{
		changed(testissuer.Claims{"iss": "https://else.test"}):              "issuer is",
		changed(testissuer.Claims{"iss": nil}):                              "issuer is",
		changed(testissuer.Claims{"aud": []string{"mail"}}):                 "audiences",
		changed(testissuer.Claims{"aud": nil}):                              "audiences",
		changed(testissuer.Claims{"exp": nil}):                              "lacks exp",
		changed(testissuer.Claims{"sub": " "}):                              "is not a name",
		changed(testissuer.Claims{"sub": nil}):                              "is not a name",
		changed(testissuer.Claims{"nbf": time.Now().Add(time.Hour).Unix()}): "not valid yet",
		issuer.Token("ann", -time.Second, nil):                              "expired",

		testissuer.Sign(t, jose.SigningKey{Algorithm: jose.RS256, Key: stranger}, "ann", time.Hour, nil): "no key of the key set",
		testissuer.Sign(t, jose.SigningKey{Algorithm: jose.HS256, Key: public}, "ann", time.Hour, nil):   "signed with a public key",
		unsigned: "signed with a public key",
	} {
		step := present(t, a, token)
		require.Empty(t, step.Principal)
		require.JSONEq(t, `{"status":"invalid_token"}`, string(step.Reply))
		require.ErrorContains(t, step.Refusal, why)
		require.NotContains(t, step.Refusal.Error(), token)
	}
}

func TestAClientMayNameOnlyItself(t *testing.T) {
	issuer := testissuer.New(t)
	cfg := config(issuer.KeySetFile())
	cfg.PrincipalClaim = "name"
	a, token := open(t, cfg), issuer.Token("7f3a", time.Hour, testissuer.Claims{"name": "a,b"})
	step, err := send(t, a, "n,a=a=2Cb,\x01host=x\x01auth=bearer "+token+"\x01\x01")
	require.NoError(t, err)
	require.Equal(t, "User:a,b", step.Principal)
	for _, message := range []string{"n,a=admin,\x01auth=Bearer " + token + "\x01\x01", token, "n,,\x01auth=Basic x\x01\x01", ""} {
		_, err := send(t, a, message)
		require.Error(t, err)
		require.NotContains(t, err.Error(), token)
	}
}

func TestAnIssuerAndAnAudienceAreRequired(t *testing.T) {
	keys := testissuer.New(t).KeySetFile()
	for why, cfg := range map[string]oauth.Config{
		"no issuer":   {KeySet: keys, Audiences: []string{"a"}},
		"no audience": {KeySet: keys, Issuer: "i"},
		"no key set":  {Issuer: "i", Audiences: []string{"a"}},
		"missing":     config(keys + ".missing"),
		"https":       config("ftp://issuer.test/keys"),
	} {
		_, err := oauth.New(cfg)
		require.ErrorContains(t, err, why)
	}
}

// inMemory serves an issuer's key set without a socket, so that the clock can be a fake one.
type inMemory struct{ *testissuer.Issuer }

func (i inMemory) RoundTrip(req *http.Request) (*http.Response, error) {
	i.Fetches.Add(1)
	if i.Down.Load() {
		return nil, io.ErrUnexpectedEOF
	}
	return &http.Response{StatusCode: http.StatusOK, Request: req, Body: io.NopCloser(strings.NewReader(string(i.KeySet())))}, nil
}

func TestKeysFollowTheIssuerAndOutlastItsOutages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issuer := testissuer.New(t)
		cfg := config("https://issuer.test/keys")
		cfg.Client = &http.Client{Transport: inMemory{issuer}}
		a, first := open(t, cfg), issuer.Token("ann", 24*time.Hour, nil)

		issuer.Down.Store(true)
		_, err := send(t, a, "n,,\x01auth=Bearer "+first+"\x01\x01")
		require.ErrorIs(t, err, auth.ErrUnavailable, "so that the client tries again")
		issuer.Down.Store(false)
		time.Sleep(time.Second)
		require.Equal(t, "User:ann", present(t, a, first).Principal)

		issuer.Down.Store(true)
		time.Sleep(2 * time.Hour)
		require.Equal(t, "User:ann", present(t, a, first).Principal)
		require.EqualValues(t, 3, issuer.Fetches.Load())

		issuer.Down.Store(false)
		issuer.Rotate()
		time.Sleep(time.Second)
		require.Equal(t, "User:bob", present(t, a, issuer.Token("bob", time.Hour, nil)).Principal)
		for range 100 {
			require.Error(t, present(t, a, first).Refusal, "its key is withdrawn")
		}
		require.EqualValues(t, 4, issuer.Fetches.Load())
	})
}

func TestAKeyThatLeavesItsFileSignsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issuer := testissuer.New(t)
		file, token := issuer.KeySetFile(), issuer.Token("ann", time.Hour, nil)
		a := open(t, config(file))
		require.NoError(t, present(t, a, token).Refusal)
		require.NoError(t, os.WriteFile(file, []byte("\uFEFF"+`{"keys":[{"kty":"unknown"}]}`), 0o600))
		time.Sleep(time.Second)
		require.Error(t, present(t, a, token).Refusal)
	})
}
