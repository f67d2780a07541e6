package broker_test

import (
	"crypto/tls"
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
)

func mutualTLS(ca *testcert.Authority, id testcert.Identity) *tls.Config {
	config := ca.ConfigFor(id)
	config.ClientAuth = tls.RequireAndVerifyClientCert
	return config
}

// describeAs returns the error with which the holder of a subject is told of topic t.
func describeAs(t *testing.T, b *broker.Broker, ca *testcert.Authority, steps ...string) error {
	id := ca.IssueWith(func(c *x509.Certificate) { c.RawSubject = testcert.Subject(t, steps...) })
	req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}}
	resp, err := req.RequestWith(t.Context(), connect(t, b.Addr(), kgo.DialTLSConfig(ca.ConfigFor(id))).SeedBrokers()[0])
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(resp.Topics[0].ErrorCode)
}

func denial(host string) brokerkit.ACL {
	return brokerkit.ACL{Host: host, Operation: brokerkit.OpAll, Deny: true, Resource: theTopic}
}

func TestACertificateHasItsOwnPrincipalAndNoDenyRuleMissesIt(t *testing.T) {
	t.Parallel()
	ca, logs := testcert.New(t), new(logBuffer)
	b := start(t, broker.Config{
		Listen: ":0", Security: broker.Security{TLS: mutualTLS(ca, ca.Issue("server"))}, Logger: logs.logger(),
		Authorizer: auth.ACLs{SuperUsers: []string{"User:CN=admin"}},
	})
	produce(t, b, "t", valued("a")...)
	require.NoError(t, describeAs(t, b, ca, "CN=admin"))
	require.ErrorIs(t, describeAs(t, b, ca, "CN=Guests", "CN=admin"), kerr.TopicAuthorizationFailed)
	grant(t, b, "CN=e,O=y", may(brokerkit.OpDescribe, theTopic))
	require.ErrorIs(t, describeAs(t, b, ca, "CN=e", "O=y"), kerr.TopicAuthorizationFailed, "a former spelling allows nothing")

	grant(t, b, "*", may(brokerkit.OpDescribe, theTopic))
	grant(t, b, "O=y,CN=c", denial("*"))
	require.ErrorIs(t, describeAs(t, b, ca, "CN=c", "O=y"), kerr.TopicAuthorizationFailed)
	require.NoError(t, describeAs(t, b, ca, "O=y", "CN=c"))
	require.NoError(t, describeAs(t, b, ca, "OU=y", "OU=x", "CN=d"))
	require.NotContains(t, logs.String(), "earlier spelling")

	grant(t, b, "CN=d,OU=y+OU=x", denial("*"))
	require.ErrorIs(t, describeAs(t, b, ca, "OU=y", "OU=x", "CN=d"), kerr.TopicAuthorizationFailed)
	require.Contains(t, logs.String(), `rule_for="User:CN=d,OU=y+OU=x" principal="User:CN=d,OU=x,OU=y"`)
}

func TestRulesMapSubjectsToUsersAndMayNameSubnets(t *testing.T) {
	t.Parallel()
	ca, logs := testcert.New(t), new(logBuffer)
	security := broker.Security{TLS: mutualTLS(ca, ca.Issue("server")), PrincipalRules: "RULE:^CN=(.*?),O=Shop$/$1/L"}
	b := start(t, broker.Config{Listen: ":0", Security: security, Authorizer: auth.ACLs{}, Logger: logs.logger()})
	produce(t, b, "t", valued("a")...)
	for user, host := range map[string]string{"near": "127.0.0.0/8", "far": "10.0.0.0/8", "barred": "*"} {
		grant(t, b, user, brokerkit.ACL{Host: host, Operation: brokerkit.OpDescribe, Resource: theTopic})
	}
	grant(t, b, "barred", denial("127.0.0.77/24"))
	require.NoError(t, describeAs(t, b, ca, "O=Shop", "CN=Near"))
	require.ErrorIs(t, describeAs(t, b, ca, "O=Shop", "CN=Far"), kerr.TopicAuthorizationFailed)
	require.ErrorIs(t, describeAs(t, b, ca, "O=Shop", "CN=Barred"), kerr.TopicAuthorizationFailed)
	grant(t, b, "CN=Near,O=Shop", denial("*"))
	require.ErrorIs(t, describeAs(t, b, ca, "O=Shop", "CN=Near"), kerr.TopicAuthorizationFailed, "a rule from before the mapping")
	require.Error(t, describeAs(t, b, ca, "CN=near"))
	require.Contains(t, logs.String(), "no principal mapping rule matches")

	security.PrincipalRules = "RULE:x"
	_, err := broker.Start(t.Context(), broker.Config{Dir: t.TempDir(), Security: security})
	require.ErrorContains(t, err, "PrincipalRules")
}

func TestABrokerChecksItsOwnCertificateAtStart(t *testing.T) {
	t.Parallel()
	ca, store := testcert.New(t), local.New()
	t.Cleanup(func() { _ = store.Close() })
	for why, id := range map[string]testcert.Identity{
		"for servers only":  ca.IssueWith(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} }),
		"expired":           ca.IssueWith(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }),
		"unknown authority": testcert.New(t).Issue("broker"),
	} {
		_, err := broker.Start(t.Context(), broker.Config{
			Dir: t.TempDir(), Listen: ":0", Store: store, Security: broker.Security{TLS: mutualTLS(ca, id)},
			Identity: broker.Identity{TLS: ca.ConfigFor(id), Principals: []string{"User:CN=broker"}},
		})
		require.ErrorContains(t, err, why)
	}
}

func TestABrokerThatCannotJoinSaysWhyAndWhomItTried(t *testing.T) {
	t.Parallel()
	ca := testcert.New(t)
	as := func(name string) func(*broker.Config) {
		return func(cfg *broker.Config) {
			id := ca.Issue(name)
			cfg.Security.TLS, cfg.Identity = mutualTLS(ca, id), broker.Identity{TLS: ca.ConfigFor(id), Principals: []string{"User:CN=" + name}}
		}
	}
	for why, configure := range map[string][2]func(*broker.Config){
		"connection refused":      {func(cfg *broker.Config) { cfg.Advertise = "127.0.0.1:1" }, func(*broker.Config) {}},
		"inter.broker.principals": {as("one"), as("two")},
	} {
		t.Run(why, func(t *testing.T) {
			t.Parallel()
			store, logs := local.New(), new(logBuffer)
			t.Cleanup(func() { _ = store.Close() })
			first, second := broker.Config{ID: 1, Listen: ":0", Store: store}, broker.Config{ID: 2, Listen: ":0", Store: store, Logger: logs.logger()}
			configure[0](&first)
			configure[1](&second)
			leader := start(t, first)
			require.NoError(t, leader.Ready(t.Context()))
			start(t, second)
			require.Eventually(t, func() bool { return strings.Contains(logs.String(), "cannot reach the controller") }, time.Minute, 10*time.Millisecond)
			require.Regexp(t, `level=WARN msg="cannot reach the controller" broker=2 controller=1 addr=`+leader.Addr()+` error=.*`+why, logs.String())
		})
	}
}
