package keystore

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/youmark/pkcs8"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

// boundary matches the line before or after a block. Within a setting, it is no line of its own.
var boundary = regexp.MustCompile(`\s*(-----(?:BEGIN|END) [A-Z0-9 ]+-----)\s*`)

var errNoStore = errors.New("is not PEM, PKCS12 or JKS")

func readPEM(data []byte, passwords Passwords, withKey bool) (c contents, err error) {
	text, err := cli.ReadText(bytes.NewReader(data))
	if err != nil || !boundary.Match(text) {
		return c, errNoStore
	}
	blocks := bytes.Count(text, []byte("-----BEGIN "))
	var certs [][]byte
	for block, rest := pem.Decode(boundary.ReplaceAll(text, []byte("\n$1\n"))); block != nil; block, rest = pem.Decode(rest) {
		blocks--
		switch {
		case block.Type == "CERTIFICATE":
			certs = append(certs, block.Bytes)
		case !withKey || !strings.HasSuffix(block.Type, "PRIVATE KEY") || c.key != nil:
		default:
			if c.key, err = parseKey(block, cmp.Or(passwords.Key, passwords.Store)); err != nil {
				return c, err
			}
		}
	}
	if blocks > 0 {
		return c, errors.New("has a PEM block that is cut short or damaged")
	}
	c.trusted = certs
	if withKey {
		c.chain, err = parseAll(certs)
	}
	return c, err
}

func parseKey(block *pem.Block, password string) (key crypto.PrivateKey, err error) {
	const rewrite = "openssl pkcs8 -topk8 -v2 aes-256-cbc -in FILE"
	switch {
	case len(block.Headers) > 0:
		return nil, errors.New("has a key in OpenSSL's old encryption: convert it with " + rewrite)
	case block.Type == "RSA PRIVATE KEY":
		key, err = x509.ParsePKCS1PrivateKey(block.Bytes)
	case block.Type == "EC PRIVATE KEY":
		key, err = x509.ParseECPrivateKey(block.Bytes)
	case block.Type != "ENCRYPTED PRIVATE KEY":
		key, err = x509.ParsePKCS8PrivateKey(block.Bytes)
	case password == "":
		return nil, ErrKeyPassword
	default:
		if key, err = pkcs8.ParsePKCS8PrivateKey(block.Bytes, []byte(password)); err != nil {
			return nil, fmt.Errorf("%w, or it must be converted with %s", ErrKeyPassword, rewrite)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("has a key that cannot be read: %w", err)
	}
	return key, nil
}
