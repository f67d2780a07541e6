package raft

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/guard/guardnet"
	"github.com/brokerkit/brokerkit/internal/principal"
	"github.com/brokerkit/brokerkit/internal/tlsclient"
)

var _ controller.PortStore = (*Store)(nil)

// PortSecurity implements [controller.PortStore]. A Store that is only a client takes the voters
// to be configured as it is.
func (s *Store) PortSecurity() controller.PortSecurity {
	cfg := &s.cfg
	return controller.PortSecurity{
		Encrypted: cfg.TLS != nil, Authenticated: cfg.SASL != nil || cfg.needsCertificates(), TrustedNetwork: cfg.TrustedNetwork,
		AnyCertificate: cfg.SASL == nil && cfg.needsCertificates() && len(cfg.Principals) == 0,
	}
}

// needsCertificates reports whether a peer must have a verified one. What a GetConfigForClient will
// ask for cannot be known, but without one a peer is none of the Principals.
func (cfg *Config) needsCertificates() bool {
	t := cfg.ServerTLS
	return t != nil && (t.ClientAuth == tls.RequireAndVerifyClientCert || t.GetConfigForClient != nil && len(cfg.Principals) > 0)
}

// completeSecurity checks what protects the port, and gives ServerTLS its default.
func (cfg *Config) completeSecurity() (err error) {
	if cfg.rules, err = principal.ParseRules(cfg.PrincipalRules); err != nil {
		return fmt.Errorf("PrincipalRules %w", err)
	}
	cfg.TLS = guardnet.TLS(cfg.TLS)
	cfg.ServerTLS = guardnet.TLS(cfg.ServerTLS)
	cfg.Principals = slices.Clone(cfg.Principals)
	if cfg.TLS != nil && cfg.ServerTLS == nil {
		if cfg.ServerTLS, err = tlsclient.Mutual(cfg.TLS); err != nil {
			return err
		}
	}
	switch {
	case cfg.ServerTLS != nil && cfg.TLS == nil:
		return errors.New("ServerTLS needs TLS, to connect to the other voters")
	case cfg.needsCertificates() && cfg.ServerTLS.ClientCAs == nil && cfg.ServerTLS.GetConfigForClient == nil:
		return errors.New("ServerTLS has no ClientCAs, and the system's would admit anyone with a public certificate")
	case cfg.Authenticator != nil && cfg.SASL == nil:
		return errors.New("an Authenticator needs SASL, to log in at the other voters")
	case cfg.Authenticator != nil && len(cfg.Principals) == 0:
		return errors.New("an Authenticator needs the brokers' Principals, or any of its users could change the cluster")
	case len(cfg.Principals) > 0 && cfg.SASL == nil && !cfg.needsCertificates():
		return errors.New("there are Principals, but neither SASL nor client certificates to prove them by")
	}
	return nil
}

// checkVoterSecurity has a voter connect to itself, as the others will.
func (cfg *Config) checkVoterSecurity(ctx context.Context, addr string) error {
	if cfg.SASL != nil && cfg.Authenticator == nil {
		return errors.New("a voter with SASL needs an Authenticator, or its own port would be open")
	}
	if cfg.TLS == nil {
		return nil
	}
	switch _, err := tlsclient.SelfTest(ctx, cfg.TLS, cfg.ServerTLS, addr); {
	case tlsclient.IsWrongHost(err):
		cfg.Logger.Warn("raft: this voter's certificate is not for its host, so the others will refuse it", "addr", addr, "error", err)
	case errors.Is(err, guard.ErrPanic):
		cfg.Logger.Error("raft: cannot check this voter's certificate", "error", err)
	case err != nil:
		return fmt.Errorf("the other voters would refuse this one's certificate: %w", err)
	}
	return nil
}
