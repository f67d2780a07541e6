package oauth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// algorithms lists the accepted signatures, all of which use public keys. With a shared secret, whoever
// can read the key set could sign tokens.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// verify checks a token, and returns its user and its expiry. An error quotes a token's claims only once
// its signature has been verified.
func (a *authenticator) verify(ctx context.Context, text string) (user string, expires time.Time, err error) {
	token, err := jwt.ParseSigned(text, algorithms)
	if err != nil {
		return "", expires, errors.New("the token is not a JSON web token signed with a public key")
	}
	keys, err := a.keys.matching(ctx, token.Headers[0])
	if err != nil {
		return "", expires, err
	}
	for _, key := range keys {
		var (
			registered jwt.Claims
			all        map[string]json.RawMessage
		)
		if token.Claims(key, &registered, &all) == nil {
			return a.checkClaims(registered, all[a.cfg.PrincipalClaim])
		}
	}
	return "", expires, errors.New("no key of the key set has signed the token, or its claims are malformed")
}

func (a *authenticator) checkClaims(claims jwt.Claims, name json.RawMessage) (user string, expires time.Time, err error) {
	expected := jwt.Expected{Issuer: a.cfg.Issuer, AnyAudience: a.cfg.Audiences, Time: time.Now()}
	switch err := claims.ValidateWithLeeway(expected, a.cfg.ClockSkew); {
	case errors.Is(err, jwt.ErrInvalidIssuer):
		return "", expires, fmt.Errorf("the token's issuer is %q, not %q", claims.Issuer, a.cfg.Issuer)
	case errors.Is(err, jwt.ErrInvalidAudience):
		return "", expires, fmt.Errorf("the token is for the audiences %q, and for none of %q", claims.Audience, a.cfg.Audiences)
	case claims.Expiry != nil && !claims.Expiry.Time().After(expected.Time): // its session would be over at once
		return "", expires, fmt.Errorf("the token expired at %v", claims.Expiry.Time().UTC())
	case err != nil:
		return "", expires, errors.New("the token is not valid yet")
	case claims.Expiry == nil || claims.IssuedAt == nil:
		return "", expires, errors.New("the token lacks exp or iat")
	}
	if json.Unmarshal(name, &user) != nil || strings.TrimSpace(user) == "" {
		return "", expires, fmt.Errorf("the token's claim %q is not a name", a.cfg.PrincipalClaim)
	}
	return user, claims.Expiry.Time(), nil
}
