package keystore

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"
)

// These errors say which of the [Passwords] is at fault.
var (
	ErrStorePassword = errors.New("cannot be opened: the store's password is missing or wrong")
	ErrKeyPassword   = errors.New("has a key that cannot be opened: the key's password is missing or wrong")
)

func readPKCS12(data []byte, password string) (contents, error) {
	if trusted, err := pkcs12.DecodeTrustStore(data, password); err == nil {
		return contents{trusted: rawOf(trusted...)}, nil
	}
	key, leaf, others, err := pkcs12.DecodeChain(data, password)
	switch {
	case errors.Is(err, pkcs12.ErrIncorrectPassword):
		return contents{}, ErrStorePassword
	case err != nil:
		return contents{}, fmt.Errorf("is not a PKCS12 store of trusted certificates, or of one key under the store's password (%w): convert it with %s", err, convert)
	}
	// The key's chain comes first, and then any certificates that were imported as trusted.
	c := contents{key: key, chain: []*x509.Certificate{leaf}}
	for last := leaf; len(others) > 0 && !bytes.Equal(last.RawIssuer, last.RawSubject) && bytes.Equal(last.RawIssuer, others[0].RawSubject); {
		last, others = others[0], others[1:]
		c.chain = append(c.chain, last)
	}
	c.trusted = append(rawOf(leaf), rawOf(others...)...)
	return c, nil
}

func readJKS(data []byte, passwords Passwords, withKey bool) (c contents, err error) {
	store := jks.New(jks.WithOrderedAliases(), jks.WithCaseExactAliases())
	switch err := store.Load(bytes.NewReader(data), []byte(passwords.Store)); {
	case err == nil:
	case !strings.HasSuffix(err.Error(), "invalid digest"):
		return c, fmt.Errorf("is a JKS store that cannot be read: %w", err)
	case withKey || passwords.Store != "": // as in Java, a trust store with no password is read unchecked
		return c, ErrStorePassword
	}
	var trusted [][]byte
	for _, alias := range store.Aliases() {
		if entry, err := store.GetTrustedCertificateEntry(alias); err == nil {
			trusted = append(trusted, entry.Certificate.Content)
		} else if chain, _ := store.GetPrivateKeyEntryCertificateChain(alias); len(chain) > 0 {
			trusted = append(trusted, chain[0].Content)
		}
		if !withKey || !store.IsPrivateKeyEntry(alias) {
			continue
		}
		if c.key != nil {
			return c, errors.New("has several keys, and must have one: copy it out with " + convert + " -srcalias ALIAS")
		}
		if c, err = readJKSKey(store, alias, cmp.Or(passwords.Key, passwords.Store)); err != nil {
			return c, err
		}
	}
	c.trusted = trusted
	return c, nil
}

func readJKSKey(store jks.KeyStore, alias, password string) (c contents, err error) {
	entry, err := store.GetPrivateKeyEntry(alias, []byte(password))
	if err != nil {
		return c, ErrKeyPassword
	}
	if c.key, err = x509.ParsePKCS8PrivateKey(entry.PrivateKey); err != nil {
		return c, fmt.Errorf("has a key that TLS cannot use: %w", err)
	}
	var chain [][]byte
	for _, cert := range entry.CertificateChain {
		chain = append(chain, cert.Content)
	}
	c.chain, err = parseAll(chain)
	return c, err
}
