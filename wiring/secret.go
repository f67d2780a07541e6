package wiring

import (
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"strings"
	"time"
)

const (
	minSecretBytes = 32
	// A secret must have minSecretRuns different runs of secretRunBytes, which a random one all but surely has.
	minSecretRuns, secretRunBytes = 24, 4
	// Brokers of different releases must derive the same seed from a secret. The rounds make a guess slow.
	secretSalt, secretRounds = "brokerkit cluster authority 1", 600_000
	// secretServerName is the name in every certificate that comes from a secret. It is never looked up.
	secretServerName = "broker.brokerkit.invalid"
)

// SecretTLS returns a configuration for mutual TLS among all who know a secret, for [ListenConfig] and
// for raft.Config. It needs no files, does not expire, and is good for any host.
//
// The secret is the seed of a certificate authority's key, and is itself never sent. Anyone who can
// connect can test guesses at it offline, so it must be random and at least 32 bytes long, as the output of
// "openssl rand -hex 32" is. One that repeats itself is refused, and white space around it is ignored. Each
// secret is stretched with PBKDF2, which takes a fraction of a second.
//
// Those who know one of alsoAccepted are let in too. To change a running cluster's secret, restart each
// broker three times: accepting the new one, then using it and accepting the old, and then without the old.
func SecretTLS(secret string, alsoAccepted ...string) (*tls.Config, error) {
	var seeds [][]byte
	for _, each := range append([]string{secret}, alsoAccepted...) {
		seed, err := secretSeed(each)
		if err != nil {
			return nil, err
		}
		seeds = append(seeds, seed)
	}
	return seedTLS(seeds[0], seeds[1:])
}

// secretSeed checks a secret, and derives the seed of its authority's key.
func secretSeed(secret string) ([]byte, error) {
	const remedy = "make one with `openssl rand -hex 32`"
	secret = strings.TrimSpace(secret)
	if len(secret) < minSecretBytes {
		return nil, fmt.Errorf("wiring: a secret needs at least %d random bytes, and this has %d: %s", minSecretBytes, len(secret), remedy)
	}
	runs := map[string]bool{}
	for i := 0; i+secretRunBytes <= len(secret) && len(runs) < minSecretRuns; i++ {
		runs[secret[i:i+secretRunBytes]] = true
	}
	if len(runs) < minSecretRuns {
		return nil, fmt.Errorf("wiring: a secret must be random, and this repeats itself: %s", remedy)
	}
	return pbkdf2.Key(sha256.New, secret, []byte(secretSalt), secretRounds, ed25519.SeedSize)
}

// seedTLS is [SecretTLS] for the seeds of the secrets.
func seedTLS(seed []byte, alsoAccepted [][]byte) (*tls.Config, error) {
	own, ownKey, err := secretAuthority(seed)
	if err != nil {
		return nil, err
	}
	authorities := x509.NewCertPool()
	authorities.AddCert(own)
	for _, other := range alsoAccepted {
		authority, _, err := secretAuthority(other)
		if err != nil {
			return nil, err
		}
		authorities.AddCert(authority)
	}

	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	template := timelessCertificate("broker")
	template.DNSNames = []string{secretServerName}
	template.KeyUsage = x509.KeyUsageDigitalSignature
	template.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	certificate, err := x509.CreateCertificate(rand.Reader, template, own, public, ownKey)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		RootCAs:      authorities,
		ClientCAs:    authorities,
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ServerName:   secretServerName,
		MinVersion:   tls.VersionTLS13,
	}, nil
}

// secretAuthority derives an authority from a secret's seed. Brokers of different releases must derive the same
// key and name.
func secretAuthority(seed []byte) (*x509.Certificate, ed25519.PrivateKey, error) {
	key := ed25519.NewKeyFromSeed(seed)
	template := timelessCertificate("brokerkit cluster secret")
	template.IsCA = true
	template.BasicConstraintsValid = true
	template.KeyUsage = x509.KeyUsageCertSign
	encoded, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, nil, err
	}
	authority, err := x509.ParseCertificate(encoded)
	return authority, key, err
}

// timelessCertificate is valid whatever a broker's clock says. Its end is RFC 5280's date for no expiry.
func timelessCertificate(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Unix(0, 0),
		NotAfter:  time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
	}
}
