package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

func (c *connection) sasl() (sasl.Mechanism, error) {
	if c.tokenFile != "" {
		return c.token()
	}
	if c.user == "" {
		return nil, errors.New("--sasl and --password-file need --user; for OAUTHBEARER, give --token-file")
	}
	password := os.Getenv(c.passwordVariable())
	if c.passwordFile != "" {
		var err error
		if password, err = readLine(c.passwordFile, "password"); err != nil {
			return nil, fmt.Errorf("--password-file: %w", err)
		}
	}
	if password == "" {
		return nil, fmt.Errorf("--user needs a password: set %s, or give --password-file", c.passwordVariable())
	}
	switch strings.ToUpper(c.mechanism) {
	case "PLAIN":
		return plain.Auth{User: c.user, Pass: password}.AsMechanism(), nil
	case "SCRAM-SHA-256", "":
		return scram.Auth{User: c.user, Pass: password}.AsSha256Mechanism(), nil
	case "SCRAM-SHA-512":
		return scram.Auth{User: c.user, Pass: password}.AsSha512Mechanism(), nil
	}
	return nil, fmt.Errorf("--sasl is %q, and must be PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512", c.mechanism)
}

// readLine reads a file that holds one secret.
func readLine(path, what string) (string, error) {
	text, err := readFile(path)
	if err != nil {
		return "", err
	}
	return onlyLine(text, path, what)
}

func onlyLine(text []byte, from, what string) (string, error) {
	line := strings.TrimRight(string(text), "\n")
	if line == "" || strings.Contains(line, "\n") {
		return "", fmt.Errorf("%s must have one line, the %s", from, what)
	}
	return line, nil
}

func (c *connection) token() (sasl.Mechanism, error) {
	if c.user+c.passwordFile != "" || c.mechanism != "" && !strings.EqualFold(c.mechanism, "OAUTHBEARER") {
		return nil, errors.New("--token-file takes the place of --user, --password-file and --sasl")
	}
	read := func(context.Context) (oauth.Auth, error) {
		token, err := readLine(c.tokenFile, "token")
		if err != nil {
			return oauth.Auth{}, fmt.Errorf("--token-file: %w", err)
		}
		return oauth.Auth{Token: strings.TrimSpace(token)}, nil
	}
	_, err := read(context.Background())
	return bearerMechanism{oauth.Oauth(read)}, err
}

var errTokenRefused = errors.New("the broker refused the token; its log says why")

// bearerMechanism tells a refused token from other failures. A broker refuses one with a challenge.
type bearerMechanism struct{ sasl.Mechanism }

func (b bearerMechanism) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	_, message, err := b.Mechanism.Authenticate(ctx, host)
	return b, message, err
}

func (bearerMechanism) Challenge(reply []byte) (done bool, message []byte, err error) {
	if len(reply) > 0 {
		return false, nil, errTokenRefused
	}
	return true, nil, nil
}
