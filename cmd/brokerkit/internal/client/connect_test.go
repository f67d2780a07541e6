package client_test

import (
	"crypto/tls"
	"encoding/pem"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
)

func startBroker(t *testing.T, cfg broker.Config) shell {
	l := listen(t)
	cfg.Dir, cfg.Listener = t.TempDir(), l
	b, err := broker.Start(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return shell{t, l.Addr().String()}
}

func listen(t *testing.T) net.Listener {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// refusing returns an address on which nothing listens, and which stays ours: that of the
// client's end of a connection.
func refusing(t *testing.T) string {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", listen(t).Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn.LocalAddr().String()
}

func TestAnUnreachableBrokerGivesOneLine(t *testing.T) {
	t.Parallel()
	dead, silent := refusing(t), listen(t).Addr().String()
	for _, line := range []string{"topics list", "groups describe", "produce t", "consume t -f", "reassign wait", "elect"} {
		shell{t, dead}.run(line+" --timeout 1h").Fails(t, cli.Unreachable, "cannot reach a broker at "+dead+": ")
	}
	shell{t, silent}.run("topics list --timeout 200ms").Fails(t, cli.Unreachable, silent+": no answer within 200ms")
	shell{t, "localhost"}.run("topics list").Fails(t, cli.Usage, "is not HOST:PORT")

	live := startBroker(t, broker.Config{})
	shell{t, dead + "," + silent + "," + live.brokers}.ok("topics list")
	live.run("topics list --tls").Fails(t, cli.Unreachable, "speak TLS")
	startBroker(t, broker.Config{Advertise: dead}).run("topics create t --timeout 1s").Fails(t, cli.Unreachable, "cannot reach "+dead+", which the cluster gives")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	authority := testcert.New(t)
	server := &tls.Config{
		Certificates: []tls.Certificate{authority.Issue("broker").Certificate}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: authority.Pool,
	}
	sh := startBroker(t, broker.Config{Security: broker.Security{TLS: server}})
	ca, both, named := authority.File, authority.Issue("ann").File, "topics list --tls-ca"
	text, err := os.ReadFile(both)
	require.NoError(t, err)
	parts := map[bool]string{}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		parts[block.Type == "CERTIFICATE"] = file(t, string(pem.EncodeToMemory(block)))
	}

	sh.ok(named, ca, "--tls-cert", both)
	sh.ok(named, ca, "--tls-cert", parts[true], "--tls-key", parts[false])
	sh.run(named, ca, "--tls-cert", parts[true]).Fails(t, cli.Usage, "--tls-key")
	require.Contains(t, sh.run(named, ca).Stderr, "cert")
	sh.run(named, testcert.New(t).File).Fails(t, cli.Denied, "unknown authority")
	sh.run(named, ca, "--tls-server-name", "other.test").Fails(t, cli.Denied, "other.test")
	sh.run(named, file(t, "\xFE\xED\xFE\xED\x00\x00\x00\x02")).Fails(t, cli.Usage, "keytool")
	sh.run(named, file(t, "junk")).Fails(t, cli.Usage, "no PEM certificate")
	sh.run("topics list").Fails(t, cli.Unreachable, "--tls")
}

func TestSASL(t *testing.T) {
	const password = "correct horse"
	users, err := auth.Users(map[string]string{"ann": password, "bob": password}, auth.MechanismPlain, auth.MechanismScramSHA256, auth.MechanismScramSHA512)
	require.NoError(t, err)
	sh := startBroker(t, broker.Config{Security: broker.Security{Authenticator: users}, Authorizer: auth.ACLs{SuperUsers: []string{"User:ann"}}})
	right := file(t, "\uFEFF"+password+"\r\n")

	t.Setenv("BROKERKIT_PASSWORD", "wrong horse")
	for _, mechanism := range []string{"plain", "SCRAM-SHA-256", "scram-sha-512"} {
		sh.feed("v", "produce t --user ann --sasl "+mechanism, "--password-file", right).OK(t)
		refused := sh.run("topics list --user ann --sasl " + mechanism)
		refused.Fails(t, cli.Denied, "cannot log in")
		require.NotContains(t, refused.Stderr, "horse")
	}
	t.Setenv("BROKERKIT_PASSWORD", password)
	require.Equal(t, "vvv", sh.ok("consume t --raw --user ann"))
	for _, line := range []string{"topics delete t", "topics describe t", "consume t", "produce t", "groups describe g", "reassign status"} {
		sh.run(line+" --user bob").Fails(t, cli.Denied, "AUTHORIZATION_FAILED")
	}
	require.NotContains(t, sh.ok("topics list --help")+sh.run("topics list --password=horse").Stderr, "horse")
	sh.run("topics list").Fails(t, cli.Unreachable, "--user")
	sh.run("topics list --user ann --sasl GSSAPI").Fails(t, cli.Usage, "must be PLAIN")
	t.Setenv("BROKERKIT_PASSWORD", "")
	sh.run("topics list --user ann").Fails(t, cli.Usage, "needs a password")
}

func TestAMechanismThatIsNotOfferedNamesTheFlag(t *testing.T) {
	t.Parallel()
	users, err := auth.Users(map[string]string{"ann": "secret"}, auth.MechanismPlain)
	require.NoError(t, err)
	sh := startBroker(t, broker.Config{Security: broker.Security{Authenticator: users}})
	sh.run("topics list --user ann --password-file", file(t, "secret")).Fails(t, cli.Denied, "choose another with --sasl")
}
