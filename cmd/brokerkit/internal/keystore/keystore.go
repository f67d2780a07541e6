// Package keystore reads keys and certificates in the formats that Kafka does: PEM, PKCS12 and JKS. It
// tells the format from a file's first bytes, and not from ssl.keystore.type, as Java does for the last
// two. Each error's text is a predicate, such as "has no certificate", to follow the name of the file or
// the setting.
package keystore

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// contents is what a store holds.
type contents struct {
	key crypto.PrivateKey
	// chain begins with the key's certificate.
	chain []*x509.Certificate
	// trusted holds what Java would trust if this were its trust store.
	trusted [][]byte
}

// Passwords open a store. Key is for the key in it, and defaults to Store.
type Passwords struct{ Store, Key string }

const convert = "keytool -importkeystore -srckeystore FILE -destkeystore FILE.p12 -deststoretype pkcs12"

func read(data []byte, passwords Passwords, withKey bool) (contents, error) {
	const derSequence = 0x30
	switch {
	case bytes.HasPrefix(data, []byte{0xFE, 0xED, 0xFE, 0xED}):
		return readJKS(data, passwords, withKey)
	case bytes.HasPrefix(data, []byte{0xCE, 0xCE, 0xCE, 0xCE}):
		return contents{}, errors.New("is a JCEKS store: convert it with " + convert)
	case len(data) > 1 && data[0] == derSequence && data[1] >= 0x80:
		return readPKCS12(data, passwords.Store)
	}
	return readPEM(data, passwords, withKey)
}

// Identity returns a store's one key, with its certificates.
func Identity(data []byte, passwords Passwords) (*tls.Certificate, error) {
	c, err := read(data, passwords, true)
	if err != nil {
		return nil, err
	}
	signer, ok := c.key.(crypto.Signer)
	switch {
	case c.key == nil:
		return nil, errors.New("has no private key")
	case !ok:
		return nil, errors.New("has a key that TLS cannot use: it must be RSA, ECDSA or Ed25519")
	case len(c.chain) == 0:
		return nil, errors.New("has no certificate")
	}
	public, ok := signer.Public().(interface{ Equal(crypto.PublicKey) bool })
	if !ok || !public.Equal(c.chain[0].PublicKey) {
		return nil, errors.New("has a key that is not that of its first certificate")
	}
	return &tls.Certificate{PrivateKey: signer, Leaf: c.chain[0], Certificate: rawOf(c.chain...)}, nil
}

// Authorities returns the certificates that a store trusts. If some cannot be parsed, it returns the
// others together with an error: an old bundle may have one that Java accepts and Go does not.
func Authorities(data []byte, password string) (trusted []*x509.Certificate, err error) {
	c, err := read(data, Passwords{Store: password}, false)
	if err != nil {
		return nil, err
	}
	if len(c.trusted) == 0 {
		return nil, errors.New("has no certificate")
	}
	for _, raw := range c.trusted {
		certs, unreadable := parseAll([][]byte{raw})
		trusted = append(trusted, certs...)
		err = cmp.Or(err, unreadable)
	}
	return trusted, err
}

func rawOf(certs ...*x509.Certificate) (raw [][]byte) {
	for _, cert := range certs {
		raw = append(raw, cert.Raw)
	}
	return raw
}

// CheckDates returns an error if the key's certificate is not valid now.
func CheckDates(identity *tls.Certificate) error {
	switch leaf, now := identity.Leaf, time.Now(); {
	case now.After(leaf.NotAfter):
		return fmt.Errorf("has a certificate that expired at %v", leaf.NotAfter)
	case now.Before(leaf.NotBefore):
		return fmt.Errorf("has a certificate that is not valid until %v", leaf.NotBefore)
	}
	return nil
}

func parseAll(raw [][]byte) ([]*x509.Certificate, error) {
	certs, err := x509.ParseCertificates(slices.Concat(raw...))
	if err != nil {
		return nil, fmt.Errorf("has a certificate that cannot be read: %w", err)
	}
	return certs, nil
}
