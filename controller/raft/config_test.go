package raft

import (
	"crypto/tls"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/testing/testcert"
)

func TestParseVoters(t *testing.T) {
	voters, err := ParseVoters("0@a.example:9093, 7@[::1]:1")
	require.NoError(t, err)
	require.Equal(t, []Voter{{0, "a.example:9093"}, {7, "[::1]:1"}}, voters)
	for list, want := range map[string]string{
		"": "is not ID@HOST:PORT", "a:1": "is not ID@HOST:PORT", "-1@a:1": "is not ID@HOST:PORT", "1@a:1,": "is not ID@HOST:PORT",
		"1@a": "needs a HOST:PORT", "1@:1": "needs a HOST:PORT", "1@a:0": "needs a HOST:PORT", "1@0.0.0.0:1": "needs a HOST:PORT",
		"1@a:1,1@b:1": "share an id or an address", "1@a:1,2@a:1": "share an id or an address",
	} {
		_, err := ParseVoters(list)
		require.ErrorContains(t, err, want, list)
	}
}

func TestOpenSaysWhatIsWrongAndClosesTheListener(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *cluster) {
		for want, spoil := range map[string]func(*Config){
			"no voters are listed": func(cfg *Config) { cfg.Voters = nil },
			"has no directory":     func(cfg *Config) { cfg.Dir = "" },
			"2 is not a voter":     func(cfg *Config) { cfg.ID = 2 },
			"is below 10ms":        func(cfg *Config) { cfg.ElectionTimeout = -time.Second },
			"has no certificate":   func(cfg *Config) { cfg.TLS = &tls.Config{} },
			"has no RootCAs":       func(cfg *Config) { cfg.TLS = &tls.Config{Certificates: make([]tls.Certificate, 1)} },
		} {
			cfg := c.config(1)
			spoil(&cfg)
			require.ErrorContains(t, c.openError(cfg), want)
			_, err := cfg.Listener.Accept()
			require.ErrorIs(t, err, net.ErrClosed)
		}
	})
}

func TestMutualTLS(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		ours, theirs := testcert.New(t), testcert.New(t)
		c.configure = func(cfg *Config) { cfg.TLS = ours.Config(host(cfg.ID)) }
		c.start(1, 2, 3, 4)
		c.crash(1)
		c.put(4, "/k", "v")

		for want, spoil := range map[string]func(*Config){
			"both sides or neither use TLS": func(cfg *Config) { cfg.TLS = nil },
			"unknown certificate authority": func(cfg *Config) { cfg.TLS.Certificates = theirs.Config("host5").Certificates },
			"signed by unknown authority":   func(cfg *Config) { cfg.TLS = theirs.Config("host5") },
			"not elsewhere":                 func(cfg *Config) { cfg.TLS.ServerName = "elsewhere" },
			"certificate required": func(cfg *Config) {
				cfg.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &tls.Certificate{}, nil }
			},
		} {
			cfg := c.config(5)
			cfg.ElectionTimeout = time.Minute // so that it tries seldom
			spoil(&cfg)
			require.ErrorContains(t, c.openError(cfg), want)
		}
	})
}
