// Package testcert makes certificates for tests of mutual TLS.
package testcert

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// An Authority signs certificates that are good for a day.
type Authority struct {
	// PEM is its own certificate.
	PEM []byte

	cert *x509.Certificate
	key  ed25519.PrivateKey
}

// NewAuthority returns an authority that nothing yet trusts.
func NewAuthority(t testing.TB) *Authority {
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	a := &Authority{key: key, cert: &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}}
	a.PEM = a.sign(t, a.cert, key)
	return a
}

func (a *Authority) sign(t testing.TB, cert *x509.Certificate, key ed25519.PrivateKey) []byte {
	cert.NotBefore, cert.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, cert, a.cert, key.Public(), a.key)
	require.NoError(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

// Issue returns a certificate and its key for a name or an IP address, as both server and client.
func (a *Authority) Issue(t testing.TB, host string) (certPEM, keyPEM []byte) {
	_, key, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	cert := &x509.Certificate{ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}}
	if ip := net.ParseIP(host); ip != nil {
		cert.IPAddresses = []net.IP{ip}
	} else {
		cert.DNSNames = []string{host}
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	return a.sign(t, cert, key), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
}

// Config returns a configuration that has a certificate for host, and trusts only a.
func (a *Authority) Config(t testing.TB, host string) *tls.Config {
	cert, err := tls.X509KeyPair(a.Issue(t, host))
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(a.PEM)
	return &tls.Config{Certificates: []tls.Certificate{cert}, RootCAs: roots}
}
