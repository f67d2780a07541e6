package raft

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	kgooauth "github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/auth/oauth"
	"github.com/brokerkit/brokerkit/internal/peerlimit"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
	"github.com/brokerkit/brokerkit/internal/testing/testissuer"
)

// A protection configures the port for the holder of a name. Only "broker" is among the principals.
type protection func(cfg *Config, name string)

func eachProtection(t *testing.T, test func(t *testing.T, c *cluster, protect protection)) {
	t.Parallel()
	for _, kind := range []string{"SASL", "SASL over TLS", "mutual TLS"} {
		t.Run(kind, func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, c *cluster) {
				ca := testcert.New(t)
				users, err := auth.Users(map[string]string{"broker": "broker-secret", "admin": "admin-secret"})
				require.NoError(t, err)
				test(t, c, func(cfg *Config, name string) {
					holder := ca.ConfigFor(ca.IssueWith(func(cert *x509.Certificate) {
						cert.Subject.CommonName, cert.DNSNames = name, []string{host(cfg.ID)}
					}))
					cfg.Principals, cfg.PrincipalRules = []string{"User:broker"}, "RULE:CN=(.*)/$1/"
					if kind == "mutual TLS" {
						cfg.TLS = holder
						return
					}
					cfg.Authenticator, cfg.SASL = users, scram.Auth{User: name, Pass: name + "-secret"}.AsSha512Mechanism()
					if kind == "SASL over TLS" {
						cfg.TLS, cfg.ServerTLS = ca.Config(""), holder
					}
				})
			})
		})
	}
}

// visitor returns the configuration of a program that is no voter.
func (c *cluster) visitor(change func(*Config)) *Config {
	cfg := Config{ID: 9, Voters: c.voters, Dial: c.network.dialer(host(9))}
	change(&cfg)
	cfg, err := cfg.complete()
	require.NoError(c.t, err)
	return &cfg
}

var everyOp = []op{opStatus, opRaft, opHello, opGet, opList, opCommit, opWatch, opOpen, opRenew, opEnd, opMembers, opAdd, opRemove}

func TestEveryRequestAsNobodyWithoutRightsAndWithThem(t *testing.T) {
	eachProtection(t, func(t *testing.T, c *cluster, protect protection) {
		c.configure = func(cfg *Config) { protect(cfg, "broker") }
		c.start(1, 2, 3)
		c.put(1, "/k", "v")
		leader, _, _ := c.roles()
		for who, change := range map[string]func(*Config){
			"nobody": func(*Config) {},
			"only TLS": func(cfg *Config) {
				cfg.TLS, cfg.ServerTLS = &tls.Config{InsecureSkipVerify: true}, &tls.Config{}
			},
			"no such user": func(cfg *Config) { protect(cfg, "stranger") },
			"admin":        func(cfg *Config) { protect(cfg, "admin") },
			"broker":       func(cfg *Config) { protect(cfg, "broker") },
		} {
			p := newPeers(c.visitor(change))
			for _, op := range everyOp {
				req := &request{Op: op, Wait: time.Second, Keys: []string{"/k"}, Timeout: time.Millisecond, Voter: voterAt(7)}
				if who != "broker" {
					req.Commit, req.Voter = &commit{ID: who, Then: []write{{Key: "/k", Delete: true}}}, voterAt(2)
				}
				r, err := p.callWithTimeout(t.Context(), voterAt(leader).Addr, req)
				require.Equal(t, who != "broker", isSecurityRefusal(err), "%s as %s: %v", op, who, err)
				require.Equal(t, who == "broker" && op == opGet, r != nil && len(r.Entries) > 0, "%s as %s", op, who)
			}
			p.close()
		}
		require.Equal(t, "v", c.get(2, "/k"))
		c.awaitVoters(1, 1, 2, 3)
		require.Contains(t, c.log.String(), "raft: refused a connection")
		require.NotContains(t, c.log.String(), "secret")
	})
}

func TestAClientThatNoVoterLetsInIsToldAtOnce(t *testing.T) {
	eachProtection(t, func(t *testing.T, c *cluster, protect protection) {
		c.configure = func(cfg *Config) { protect(cfg, "broker") }
		c.start(1, 2, 3)
		began := time.Now()
		_, err := Connect(t.Context(), *c.visitor(func(cfg *Config) { protect(cfg, "admin") }))
		require.ErrorContains(t, err, `host2:9093: "User:admin" is not among the brokers' principals`)
		require.Less(t, time.Since(began), time.Second)
	})
}

func TestSecurityIsTurnedOnOneVoterAtATime(t *testing.T) {
	eachProtection(t, func(t *testing.T, c *cluster, protect protection) {
		c.start(1, 2, 3, 4)
		for _, trusted := range []bool{true, false} {
			c.configure = func(cfg *Config) {
				protect(cfg, "broker")
				cfg.TrustedNetwork = trusted
			}
			for _, restarted := range []id{1, 2, 3, 4} {
				c.stop(restarted)
				c.start(restarted)
				for _, via := range []id{1, 2, 3, 4} {
					c.put(via, "/k", "v")
					c.awaitVoters(via, 1, 2, 3)
				}
			}
			p := newPeers(c.visitor(func(*Config) {}))
			_, err := p.probe(t.Context(), voterAt(1).Addr)
			p.close()
			require.Equal(t, trusted, err == nil)
		}
	})
}

func TestARecoveryDoesNotTakeAVoterThatTurnsItAwayForDead(t *testing.T) {
	eachProtection(t, func(t *testing.T, c *cluster, protect protection) {
		c.configure = func(cfg *Config) { protect(cfg, "broker") }
		c.start(1, 2, 3)
		c.awaitVoters(1, 1, 2, 3)
		c.stop(1)
		for _, change := range []func(*Config){func(*Config) {}, func(cfg *Config) { protect(cfg, "admin") }} {
			cfg := Config{Dir: c.config(4).Dir + "/../" + host(1), Dial: c.network.dialer(host(1))}
			change(&cfg)
			_, err := Recover(t.Context(), cfg)
			require.ErrorContains(t, err, "is running, and cannot be asked")
		}
	})
}

func TestAStrangerGetsLittleTimeAndMemory(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *cluster) {
		c.configure = func(cfg *Config) {
			cfg.Authenticator = auth.Plain(func(context.Context, auth.Credentials) error { return nil })
			cfg.SASL, cfg.Principals = scram.Auth{}.AsSha256Mechanism(), []string{"User:broker"}
		}
		c.start(1)
		for size, within := range map[uint32]time.Duration{maxLoginFrame + 1: time.Second, maxLoginFrame: loginTimeout} {
			conn, err := c.network.dialer(host(9))(t.Context(), "tcp", voterAt(1).Addr)
			require.NoError(t, err)
			began := time.Now()
			_, err = conn.Write(binary.BigEndian.AppendUint32([]byte(magic), size))
			require.NoError(t, err)
			_, _ = io.ReadAll(conn)
			require.LessOrEqual(t, time.Since(began), within)
			require.NoError(t, conn.Close())
		}
	})
}

func TestAMessageIsBoundedInWhatItDecodesTo(t *testing.T) {
	_, err := decode[request](encode(&request{Keys: make([]string, 2_000_000)}))
	require.ErrorIs(t, err, peerlimit.ErrTooLarge)
	_, err = decode[command](encode(&command{Commit: &commit{If: make([]condition, 1_100_000)}}))
	require.ErrorIs(t, err, peerlimit.ErrTooLarge)
	_, err = decode[request](encode(&request{Keys: make([]string, 200_010)}))
	require.NoError(t, err, "a controller reads the state of every partition at once")
}

func TestSecurityThatWouldLeaveThePortOpenIsRefused(t *testing.T) {
	ca, login := testcert.New(t), scram.Auth{}.AsSha256Mechanism()
	users, err := auth.Users(nil)
	require.NoError(t, err)
	serverOnly := ca.IssueWith(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} })
	for why, cfg := range map[string]Config{
		"needs the brokers' Principals": {Authenticator: users, SASL: login},
		"needs SASL":                    {Authenticator: users, Principals: []string{"User:a"}},
		"needs an Authenticator":        {SASL: login},
		"neither SASL nor":              {Principals: []string{"User:a"}},
		"ServerTLS needs TLS":           {ServerTLS: ca.Config("a")},
		"for servers only":              {TLS: ca.ConfigFor(serverOnly)},
	} {
		cfg.Dir, cfg.Voters = t.TempDir(), []Voter{{Addr: "127.0.0.1:1"}}
		_, err := Open(t.Context(), cfg)
		require.ErrorContains(t, err, why)
	}
}

func TestATokenInTheBrokersNameIsNotLetIn(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *cluster) {
		issuer := testissuer.New(t)
		tokens, err := oauth.New(oauth.Config{KeySet: issuer.KeySetFile(), Issuer: testissuer.Name, Audiences: []string{testissuer.Audience}})
		require.NoError(t, err)
		c.configure = func(cfg *Config) {
			cfg.Authenticator, cfg.SASL, cfg.Principals = tokens, scram.Auth{}.AsSha256Mechanism(), []string{"User:broker"}
		}
		c.start(1)
		login := kgooauth.Auth{Token: issuer.Token("broker", time.Hour, nil)}.AsMechanism()
		_, err = Connect(t.Context(), *c.visitor(func(cfg *Config) { cfg.SASL = login }))
		require.ErrorContains(t, err, errLoginFailed.Error())
	})
}
