// Package testcert issues TLS certificates for tests.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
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

// IssueWith is Issue for a certificate that differs as change makes it.
func (a *Authority) IssueWith(change func(*x509.Certificate)) Identity {
	template := *a.Issue("changed").Leaf
	template.RawSubject, template.SerialNumber, template.PublicKey = nil, nil, nil
	change(&template)
	return a.sign(&template)
}

// Subject encodes a subject from its attributes, the most general first, such as "O=y", "CN=c".
// Those joined by + form one step. A name is CN, O, OU, DC, UID, C or EMAIL.
func Subject(t testing.TB, steps ...string) []byte {
	types := map[string]asn1.ObjectIdentifier{
		"CN": {2, 5, 4, 3}, "C": {2, 5, 4, 6}, "O": {2, 5, 4, 10}, "OU": {2, 5, 4, 11}, "EMAIL": {1, 2, 840, 113549, 1, 9, 1},
		"UID": {0, 9, 2342, 19200300, 100, 1, 1}, "DC": {0, 9, 2342, 19200300, 100, 1, 25},
	}
	var sequence pkix.RDNSequence
	for _, step := range steps {
		var set pkix.RelativeDistinguishedNameSET
		for attribute := range strings.SplitSeq(step, "+") {
			name, value, _ := strings.Cut(attribute, "=")
			set = append(set, pkix.AttributeTypeAndValue{Type: types[name], Value: value})
		}
		sequence = append(sequence, set)
	}
	raw, err := asn1.Marshal(sequence)
	require.NoError(t, err)
	return raw
}

// ConfigFor is Config for an identity that has been issued.
func (a *Authority) ConfigFor(id Identity) *tls.Config {
	return &tls.Config{RootCAs: a.Pool, ClientCAs: a.Pool, Certificates: []tls.Certificate{id.Certificate}}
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
	if template.NotAfter.IsZero() {
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	}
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
