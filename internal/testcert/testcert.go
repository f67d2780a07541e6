// Package testcert issues TLS certificates for tests.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// An Authority signs certificates for the length of one test.
type Authority struct {
	Pool *x509.CertPool
	// File holds its own certificate, in PEM.
	File string

	t    testing.TB
	root Identity
}

// Identity is a certificate with its key.
type Identity struct {
	tls.Certificate
	// File holds both, in PEM.
	File string
}

// New returns an authority that nothing trusts yet.
func New(t testing.TB) *Authority {
	a := &Authority{Pool: x509.NewCertPool(), t: t}
	a.root = a.sign(&x509.Certificate{Subject: pkix.Name{CommonName: "test authority"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
	a.Pool.AddCert(a.root.Leaf)
	a.File = a.save(&pem.Block{Type: "CERTIFICATE", Bytes: a.root.Leaf.Raw})
	return a
}

// Issue returns an identity with the subject CN=name, for a client, or for a server of
// that name or on loopback.
func (a *Authority) Issue(name string) Identity {
	return a.sign(&x509.Certificate{
		Subject: pkix.Name{CommonName: name}, DNSNames: []string{name, "localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	})
}

// Config returns a configuration for either end that trusts the authority and, unless
// name is empty, has an identity.
func (a *Authority) Config(name string) *tls.Config {
	config := &tls.Config{RootCAs: a.Pool, ClientCAs: a.Pool}
	if name != "" {
		config.Certificates = []tls.Certificate{a.Issue(name).Certificate}
	}
	return config
}

func (a *Authority) sign(template *x509.Certificate) Identity {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(a.t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	parent, signer := a.root.Leaf, a.root.PrivateKey
	if parent == nil {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	require.NoError(a.t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(a.t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(a.t, err)
	return Identity{
		Certificate: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf},
		File:        a.save(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}, &pem.Block{Type: "CERTIFICATE", Bytes: der}),
	}
}

func (a *Authority) save(blocks ...*pem.Block) string {
	var text []byte
	for _, block := range blocks {
		text = append(text, pem.EncodeToMemory(block)...)
	}
	name := filepath.Join(a.t.TempDir(), "identity.pem")
	require.NoError(a.t, os.WriteFile(name, text, 0o600))
	return name
}
