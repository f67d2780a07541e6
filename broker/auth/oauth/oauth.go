// Package oauth is the server's side of SASL OAUTHBEARER (RFC 7628, KIP-768). It admits a client
// that has a JSON web token signed by one of an issuer's keys. It is a package of its own so that
// a program without it links no JOSE code.
package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/internal/guard"
)

// Mechanism is the name that clients ask for.
const Mechanism = "OAUTHBEARER"

// Config says which tokens to accept. The first three fields are required.
type Config struct {
	// KeySet is where the issuer's JSON web key set is: an https or http URL, or a file's path.
	KeySet string
	// Issuer is what a token's iss must be.
	Issuer string
	// Audiences holds the values of which a token's aud must have one.
	Audiences []string

	// PrincipalClaim holds the user's name. Empty selects sub.
	PrincipalClaim string
	// ClockSkew is how far the issuer's clock may be ahead of the broker's. Zero selects 30 seconds,
	// and a negative value none.
	ClockSkew time.Duration
	// Refresh is how long keys from a URL are used before they are fetched again. Zero selects an hour. A
	// token with an unknown key has them fetched at once, but at most once a second. A file is read again
	// by any login, also at most once a second.
	Refresh time.Duration
	// Client fetches the key set. Nil selects one that trusts the system's authorities.
	Client *http.Client
	// Logger is warned when the key set cannot be read again, and the old keys stay in use. Nil discards.
	Logger *slog.Logger
}

type authenticator struct {
	cfg  Config
	keys *keySet
}

// New returns an authenticator whose principals are User: and a claim. A session ends when its
// token expires, unless the client has logged in again with another.
//
// A file is read now. A URL is first fetched by the first login, so that a broker can start while
// its issuer is down.
func New(cfg Config) (auth.Authenticator, error) {
	switch {
	case cfg.KeySet == "":
		return nil, errors.New("oauth: no key set is given")
	case cfg.Issuer == "":
		return nil, errors.New("oauth: no issuer is given, so any that shares the keys would do")
	case len(cfg.Audiences) == 0 || slices.Contains(cfg.Audiences, ""):
		return nil, errors.New("oauth: no audience is given, so a token for any other service would do")
	}
	cfg.Audiences = slices.Clone(cfg.Audiences)
	cfg.PrincipalClaim = cmp.Or(cfg.PrincipalClaim, "sub")
	cfg.ClockSkew = max(cmp.Or(cfg.ClockSkew, 30*time.Second), 0)
	cfg.Refresh = cmp.Or(cfg.Refresh, time.Hour)
	cfg.Logger = guard.Logger(cfg.Logger)
	keys, err := newKeySet(cfg)
	if err != nil {
		return nil, fmt.Errorf("oauth: %w", err)
	}
	return &authenticator{cfg, keys}, nil
}

func (*authenticator) Mechanisms() []string { return []string{Mechanism} }

// invalidToken is the challenge by which RFC 7628 refuses a token.
const invalidToken = `{"status":"invalid_token"}`

func (a *authenticator) Begin(ctx context.Context, _ auth.Login) (auth.Exchange, error) {
	return func(message []byte) (auth.Step, error) {
		actAs, token, err := parseMessage(string(message))
		if err != nil {
			return auth.Step{}, err
		}
		user, expires, err := a.verify(ctx, token)
		switch {
		case errors.Is(err, auth.ErrUnavailable):
			return auth.Step{}, err
		case err != nil:
			return auth.Step{Reply: []byte(invalidToken), Refusal: err}, nil
		case actAs != "" && actAs != user:
			return auth.Step{}, errors.New("the client asked to act as another user")
		}
		return auth.Step{Principal: "User:" + user, Expires: expires}, nil
	}, nil
}

var (
	messageSyntax = regexp.MustCompile(`\An,(?:a=([^,]+))?,\x01((?:[A-Za-z]+=[^\x01]+\x01)*)\x01\z`)
	bearerSyntax  = regexp.MustCompile(`\Aauth=(?i:bearer) +(\S+)\z`)
	unescapeName  = strings.NewReplacer("=2C", ",", "=3D", "=")
)

// parseMessage reads a client's first message. Its extensions are ignored, as by Kafka.
func parseMessage(message string) (actAs, token string, err error) {
	if parts := messageSyntax.FindStringSubmatch(message); parts != nil {
		for pair := range strings.SplitSeq(parts[2], "\x01") {
			if bearer := bearerSyntax.FindStringSubmatch(pair); bearer != nil {
				return unescapeName.Replace(parts[1]), bearer[1], nil
			}
		}
	}
	return "", "", errors.New("the message is not OAUTHBEARER's, or has no bearer token")
}
