package auth

import (
	"crypto/x509"
	"fmt"

	"github.com/brokerkit/brokerkit/internal/principal"
)

// CertificatePrincipal returns the principal that a listener gives the holder of a certificate,
// under rules in the form of Kafka's ssl.principal.mapping.rules. With none, it is User: and the
// subject as RFC 2253 writes it, which cert.Subject.String() does not always give.
func CertificatePrincipal(cert *x509.Certificate, rules string) (string, error) {
	parsed, err := principal.ParseRules(rules)
	if err != nil {
		return "", fmt.Errorf("auth: the list of rules %w", err)
	}
	name, err := parsed.Of(cert)
	if err != nil {
		return "", fmt.Errorf("auth: %w", err)
	}
	return name, nil
}
