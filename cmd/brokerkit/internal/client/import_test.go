package client_test

import (
	"context"
	"crypto/tls"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/importer"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
)

func TestImport(t *testing.T) {
	t.Parallel()
	source, target := startBroker(t, broker.Config{}), startBroker(t, broker.Config{})
	from := "import --from " + source.brokers
	source.ok("topics create t --set preallocate=true")
	for _, topic := range []string{"t", "lost", "taken"} {
		source.feed("a\nb\n", "produce", topic).OK(t)
	}
	target.feed("ours", "produce taken").OK(t)

	target.run(from).Fails(t, cli.Failed, "taken-0 has had records of its own")
	copied := target.run(from + " t lost")
	require.Regexp(t, `(?m)^t +1 +2 +2 +0 +read-only$`, copied.OK(t))
	require.Contains(t, copied.Stderr, "note: topic t has preallocate=true, which has no effect here\n")
	target.feed("c", "produce t").Fails(t, cli.Failed, "is read-only until `brokerkit import --cut-over` (POLICY_VIOLATION)")
	require.Contains(t, target.run("status").Stdout, "note: Being imported, and read-only: 2 partitions")

	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	target.within(interrupted, "", from+" t --follow").Fails(t, cli.Interrupted, "interrupted")

	report := clitest.Decode[importer.Report](t, target.ok(from+" t --cut-over --json"))
	require.Equal(t, []importer.Topic{{Name: "t", CutOver: true, Partitions: []importer.Partition{{End: 2, Verified: 2, SourceEnd: 2}}}}, report.Topics)
	require.Equal(t, "Opened 1 topic to writes.\n", target.ok("import --release lost"))
	for _, topic := range []string{"t", "lost"} {
		target.feed("c", "produce", topic).OK(t)
		require.Equal(t, "abc", target.ok("consume --raw", topic))
	}

	target.run("import").Fails(t, cli.Usage, "--from")
	target.run("import --release").Fails(t, cli.Usage, "names of topics")
	target.run(from+" --follow --cut-over").Fails(t, cli.Usage, "separate runs")
	target.run("import --from kafka").Fails(t, cli.Usage, `the source: the broker "kafka" is not HOST:PORT`)
	target.run("import --from "+refusing(t)).Fails(t, cli.Unreachable, "the source: cannot reach")
}

func TestImportLogsInToEachSideApart(t *testing.T) {
	secured := func(password string) (shell, string) {
		authority := testcert.New(t)
		users, err := auth.Users(map[string]string{"ann": password, "bob": password}, auth.MechanismPlain)
		require.NoError(t, err)
		server := &tls.Config{Certificates: []tls.Certificate{authority.Issue("broker").Certificate}}
		return startBroker(t, broker.Config{
			Security: broker.Security{TLS: server, Authenticator: users}, Authorizer: auth.ACLs{SuperUsers: []string{"User:ann"}},
		}), authority.File
	}
	source, sourceCA := secured("old horse")
	target, targetCA := secured("new horse")
	source.feed("a", "produce t --sasl plain --user ann --tls-ca", sourceCA, "--password-file", file(t, "old horse")).OK(t)
	importAs := func(user string) clitest.Result {
		result := target.run("import --sasl plain --from-sasl plain --from-user ann --from "+source.brokers, "--user", user, "--tls-ca", targetCA, "--from-tls-ca", sourceCA)
		require.NotContains(t, result.Stdout+result.Stderr, "horse")
		return result
	}

	t.Setenv("BROKERKIT_PASSWORD", "new horse")
	importAs("ann").Fails(t, cli.Usage, "--from-user needs a password: set BROKERKIT_FROM_PASSWORD, or give --from-password-file")
	t.Setenv("BROKERKIT_FROM_PASSWORD", "wrong horse")
	importAs("ann").Fails(t, cli.Denied, "the source: cannot log in")
	t.Setenv("BROKERKIT_FROM_PASSWORD", "old horse")
	importAs("bob").Fails(t, cli.Denied, "CLUSTER_AUTHORIZATION_FAILED")
	importAs("ann").OK(t)
	require.Equal(t, "a", target.ok("consume t --raw --sasl plain --user ann --tls-ca", targetCA))
}
