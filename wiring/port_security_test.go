package wiring

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func TestListenRefusesWhatItCannotHonour(t *testing.T) {
	authority := testcert.New(t)
	changed := func(change func(*tls.Config)) *tls.Config {
		config := authority.Config("one")
		change(config)
		return config
	}
	serverOnly := authority.IssueWith(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} })
	for _, c := range []struct {
		want, addr string
		cfg        ListenConfig
	}{
		{"192.0.2.1:1 is not on loopback", "192.0.2.1:1", ListenConfig{}},
		{"[::]:1 is not on loopback", "[::]:1", ListenConfig{Advertise: "127.0.0.1:1"}},
		{"set Advertise", "[::]:1", ListenConfig{TrustedNetwork: true}},
		{"set Advertise", "127.0.0.1:1", ListenConfig{Advertise: "localhost:70000"}},
		{"both Listen and Listener", "127.0.0.1:1", ListenConfig{Listen: ":0"}},
		{"negative", "127.0.0.1:1", ListenConfig{MaxConnections: -1}},
		{"no TLS to prove them by", "127.0.0.1:1", ListenConfig{Principals: []string{"CN=one"}}},
		{"both TLS and TrustedNetwork", "127.0.0.1:1", ListenConfig{TLS: authority.Config("one"), TrustedNetwork: true}},
		{"no certificate", "127.0.0.1:1", ListenConfig{TLS: authority.Config("")}},
		{"no RootCAs", "127.0.0.1:1", ListenConfig{TLS: changed(func(c *tls.Config) { c.RootCAs = nil })}},
		{"InsecureSkipVerify", "127.0.0.1:1", ListenConfig{TLS: changed(func(c *tls.Config) { c.InsecureSkipVerify = true })}},
		{"GetConfigForClient", "127.0.0.1:1", ListenConfig{TLS: changed(func(c *tls.Config) {
			c.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return c, nil }
		})}},
		{"the user's own check", "127.0.0.1:1", ListenConfig{TLS: changed(func(c *tls.Config) {
			c.VerifyConnection = func(tls.ConnectionState) error { return errors.New("the user's own check") }
		})}},
		{"clientAuth", "127.0.0.1:1", ListenConfig{TLS: authority.ConfigFor(serverOnly)}},
		{`"CN=one" is not among`, "127.0.0.1:1", ListenConfig{TLS: authority.Config("one"), Principals: []string{"one"}}},
	} {
		network := memoryNetwork{}
		_, err := Listen(t.Context(), network.config(c.addr, c.cfg))
		require.ErrorContains(t, err, c.want)
		select {
		case <-network[c.addr].closed:
		default:
			require.Fail(t, "the listener is still open", c.want)
		}
	}
}

func TestTheAdvertisedAddressKeepsItsNameAndGetsItsPort(t *testing.T) {
	for want, cfg := range map[string]ListenConfig{
		"127.0.0.1:7": {Listen: ":0"},
		"a.example:7": {Listen: "a.example:0"},
		"b.example:7": {Listen: "0.0.0.0:7", Advertise: "b.example:0"},
		"b.example:8": {Advertise: "b.example:8"},
	} {
		got, err := advertisedAddr(cfg, memoryAddr("127.0.0.1:7"))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestBothEndsMustProveThemselves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority, brokers := testcert.New(t), []string{"CN=one", "CN=two"}
		one := ListenConfig{TLS: authority.Config("one"), Principals: brokers}
		secret := func(letters string) ListenConfig { return ListenConfig{TLS: secretTLS(t, letters)} }
		for name, c := range map[string]struct {
			a, b     ListenConfig
			admitted bool
		}{
			"one secret":                  {secret("a"), secret("a"), true},
			"accepting the next secret":   {secret("a"), secret("ab"), true},
			"using the next secret":       {secret("ba"), secret("ab"), true},
			"dropping the last secret":    {secret("b"), secret("ba"), true},
			"two secrets":                 {secret("a"), secret("b"), false},
			"a secret that only one has":  {secret("a"), secret("ba"), false},
			"a secret and clear text":     {secret("a"), ListenConfig{}, false},
			"two listed certificates":     {one, ListenConfig{TLS: authority.Config("two"), Principals: brokers}, true},
			"a certificate of a client":   {one, ListenConfig{TLS: authority.Config("client")}, false},
			"another authority":           {one, ListenConfig{TLS: testcert.New(t).Config("two")}, false},
			"clear text on loopback only": {ListenConfig{}, ListenConfig{}, true},
		} {
			network := memoryNetwork{}
			a, b := listenAndEcho(t, network.config("127.0.0.1:1", c.a)), listenAndEcho(t, network.config("127.0.0.1:2", c.b))
			for _, err := range []error{echo(t, a, b), echo(t, b, a)} {
				if c.admitted {
					require.NoError(t, err, name)
				} else {
					require.ErrorIs(t, err, ErrUnreachable, name)
				}
			}
		}
	})
}

func TestACallerWithoutACertificateIsRefusedAndLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged bytes.Buffer
		authority, network := testcert.New(t), memoryNetwork{}
		// The configuration has no ClientAuth.
		link := listenAndEcho(t, network.config("localhost:1", ListenConfig{TLS: authority.Config("one"), Logger: slog.New(slog.NewTextHandler(&logged, nil))}))
		for range 3 {
			socket, err := network.dial(t.Context(), "tcp", link.Addr())
			require.NoError(t, err)
			_, err = tls.Client(socket, &tls.Config{RootCAs: authority.Pool, ServerName: "one"}).Read(make([]byte, 1))
			require.ErrorContains(t, err, "certificate required")
		}
		synctest.Wait()
		require.Equal(t, 1, strings.Count(logged.String(), "didn't provide a certificate"))
	})
}

func TestClearTextLeavesTheMachineOnlyOnATrustedNetwork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := memoryNetwork{}
		far := listenAndEcho(t, network.config("192.0.2.1:1", ListenConfig{TrustedNetwork: true}))
		require.NoError(t, echo(t, listenAndEcho(t, network.config("192.0.2.2:1", ListenConfig{TrustedNetwork: true})), far))
		require.ErrorContains(t, echo(t, listenAndEcho(t, network.config("127.0.0.1:1", ListenConfig{})), far), "192.0.2.1:1 is not on loopback")
	})
}

type recordingConn struct {
	net.Conn
	sent *bytes.Buffer
}

func (c recordingConn) Write(p []byte) (int, error) {
	c.sent.Write(p)
	return c.Conn.Write(p)
}

func TestNeitherTheSecretNorARequestIsSentInClearText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent bytes.Buffer
		network := memoryNetwork{}
		cfg := network.config("a:1", ListenConfig{TLS: secretTLS(t, "a")})
		cfg.Dial = func(ctx context.Context, kind, addr string) (net.Conn, error) {
			conn, err := network.dial(ctx, kind, addr)
			return recordingConn{conn, &sent}, err
		}
		link := listenAndEcho(t, cfg)
		require.NoError(t, echo(t, link, link))
		require.NotZero(t, sent.Len())
		require.NotContains(t, sent.String(), "aaaaaaaa")
		require.NotContains(t, sent.String(), "bicycle")
	})
}

// The seed is what OpenSSL's PBKDF2 gives.
func TestASecretGivesTheSameAuthorityInEveryRelease(t *testing.T) {
	t.Parallel()
	seed, err := hex.DecodeString("72c9b242704d28fa1abda553123284accc5dd9aeabdbd35177392a1fccb56344")
	require.NoError(t, err)
	authority, _, err := secretAuthority(seed)
	require.NoError(t, err)
	require.Equal(t, "CN=brokerkit cluster secret", authority.Subject.String())

	config, err := SecretTLS("5d02b7e4c9a1386f40de7a2c91b5f863", "9c1f5e0a7b3d48e2a6f0c4b81d7e2935\n")
	require.NoError(t, err)
	other, err := seedTLS(seed, nil)
	require.NoError(t, err)
	theirs, err := x509.ParseCertificate(other.Certificates[0].Certificate[0])
	require.NoError(t, err)
	_, err = theirs.Verify(x509.VerifyOptions{Roots: config.ClientCAs})
	require.NoError(t, err)
	own, err := x509.ParseCertificate(config.Certificates[0].Certificate[0])
	require.NoError(t, err)
	require.Error(t, own.CheckSignatureFrom(authority), "the second secret is only accepted")
}

func TestAWeakSecretIsRefused(t *testing.T) {
	for secret, want := range map[string]string{
		"hunter2":                             "at least 32 random bytes, and this has 7",
		strings.Repeat("a", 64):               "repeats itself",
		strings.Repeat("changeme", 4):         "repeats itself",
		strings.Repeat("0123456789abcdef", 4): "repeats itself",
		"hunter2" + strings.Repeat("0", 25):   "repeats itself",
	} {
		_, err := SecretTLS(secret)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), secret)
	}
}

type storeWithPort struct {
	controller.Store
	security controller.PortSecurity
}

func (s storeWithPort) PortSecurity() controller.PortSecurity { return s.security }

func TestOpenRefusesAStoreWhosePortIsWeakerThanTheLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for security, want := range map[controller.PortSecurity]string{
			{}:                "lacks mutual TLS",
			{Encrypted: true}: "lacks mutual TLS",
			{Encrypted: true, Authenticated: true, AnyCertificate: true}: "the same Principals",
			{Encrypted: true, Authenticated: true}:                       "",
			{TrustedNetwork: true}:                                       "",
		} {
			link := listenAndEcho(t, memoryNetwork{}.config("a:1", ListenConfig{TLS: secretTLS(t, "a"), Principals: []string{"CN=broker"}}))
			parts, err := Open(t.Context(), Config{Dir: "data", FS: vfs.NewMem(), Store: storeWithPort{local.New(), security}, Link: link})
			if want != "" {
				require.ErrorContains(t, err, want)
				continue
			}
			require.NoError(t, err)
			require.NoError(t, parts.Close())
		}
	})
}
