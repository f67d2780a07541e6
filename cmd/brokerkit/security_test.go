package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
	"github.com/brokerkit/brokerkit/internal/tlsclient"
)

func write(t *testing.T, contents string) string {
	path := filepath.Join(t.TempDir(), "file.properties")
	require.NoError(t, os.WriteFile(path, []byte(contents), 0o600))
	return filepath.ToSlash(path)
}

// secured returns a file with mutual TLS between brokers, and SASL over TLS for clients.
func secured(t *testing.T, ca *testcert.Authority) string {
	return strings.Join([]string{
		"log.dirs=" + filepath.ToSlash(t.TempDir()),
		"listeners=CLIENTS://127.0.0.1:0,INTERNAL://127.0.0.1:0",
		"listener.security.protocol.map=INTERNAL:SSL,CLIENTS:SASL_SSL",
		"inter.broker.listener.name=INTERNAL",
		"ssl.keystore.location=" + filepath.ToSlash(ca.Issue("broker").File),
		"ssl.truststore.location=" + filepath.ToSlash(ca.File),
		"ssl.client.auth=required",
		"sasl.enabled.mechanisms=PLAIN",
		"sasl.users.file=" + write(t, "\uFEFFann = hunter2\r\n"),
		`listener.name.clients.plain.sasl.jaas.config=a.PlainLoginModule required \`,
		`  user_bob="two words;";`,
		"authorizer.class.name=kafka.security.authorizer.AclAuthorizer",
		"super.users=User:ann; User:bob",
	}, "\n") + "\n"
}

func planOf(t *testing.T, contents, store string) *serveConfig {
	p, err := newServeConfig([]string{write(t, contents)}, &serveFlags{store: store, listen: defaultListen}, func(string) bool { return false }, nil)
	require.NoError(t, err)
	require.Empty(t, p.ignored)
	return p
}

func TestSecuritySettingsAreTranslated(t *testing.T) {
	ca := testcert.New(t)
	p := planOf(t, secured(t, ca)+"store.username=u\nstore.password='x #\nstore.ssl.truststore.location="+filepath.ToSlash(ca.File), "zk://a:1")
	require.Equal(t, tls.RequireAndVerifyClientCert, p.Security.TLS.ClientAuth)
	require.Equal(t, tls.NoClientCert, p.OtherListeners[0].Security.TLS.ClientAuth)
	require.Equal(t, []string{"User:CN=broker"}, p.Identity.Principals)
	require.Equal(t, auth.ACLs{SuperUsers: []string{"User:ann", "User:bob"}}, p.Authorizer)
	config, username, password := p.access.StoreLogin()
	require.Equal(t, []string{"u", "'x #"}, []string{username, password})
	require.True(t, config.RootCAs.Equal(ca.Pool))
}

func TestACheckShowsWhatProtectsEachListener(t *testing.T) {
	printed := check(t, secured(t, testcert.New(t)), "--store", "zk://a:1").OK(t)
	require.Equal(t, []string{
		"127.0.0.1:0: mutual TLS", "127.0.0.1:0: TLS, SASL PLAIN",
		`ACLs: super users ["User:ann" "User:bob"], open where there is none: false`, `brokers: ["User:CN=broker"]`,
	}, clitest.Decode[struct{ Security []string }](t, printed).Security)
}

func TestUsersComeFromTheirFileAndFromJAAS(t *testing.T) {
	ca := testcert.New(t)
	b, err := broker.Start(t.Context(), planOf(t, secured(t, ca)+"inter.broker.listener.name=CLIENTS", "").Config)
	require.NoError(t, err)
	defer b.Close()
	for login, want := range map[plain.Auth]error{
		{User: "ann", Pass: "hunter2"}:    nil,
		{User: "bob", Pass: "two words;"}: nil,
		{User: "bob", Pass: "hunter2"}:    kerr.SaslAuthenticationFailed,
	} {
		client, err := kgo.NewClient(kgo.SeedBrokers(b.Addr()), kgo.DialTLSConfig(ca.Config("")), kgo.SASL(login.AsMechanism()))
		require.NoError(t, err)
		_, err = client.SeedBrokers()[0].Request(t.Context(), kmsg.NewPtrMetadataRequest())
		client.Close()
		require.ErrorIs(t, err, want, login.User)
	}
}

func TestMistakesInSecuritySettingsAreExplained(t *testing.T) {
	good := secured(t, testcert.New(t))
	for line, words := range map[string]string{
		"ssl.keystore.location=":                            "must be set, since listener INTERNAL uses TLS",
		"ssl.keystore.location=" + write(t, "hunter2"):      "is not PEM, PKCS12 or JKS",
		"ssl.truststore.location=":                          "ssl.client.auth needs ssl.truststore.location",
		"ssl.client.auth=true":                              "must be none, requested or required",
		"ssl.client.auth=none":                              "any client of it could act as a broker",
		"ssl.enabled.protocols=TLSv1":                       "must list TLSv1.2, TLSv1.3 or both",
		"sasl.enabled.mechanisms=GSSAPI":                    "must list some of PLAIN",
		"sasl.users.file=" + write(t, "hunter2"):            ":1: the line is not NAME=PASSWORD",
		"sasl.users.file=" + write(t, `ann=a\hunter2`):      ":1: a backslash would be lost",
		"inter.broker.listener.name=CLIENTS":                "must have the username and password",
		"inter.broker.listener.name=OTHER":                  "listeners has none of that name",
		"listener.name.internl.ssl.client.auth=required":    "would not be protected",
		"store.password=hunter2":                            "are for ZooKeeper and etcd",
		"zookeeper.connect=ann:hunter2@localhost:2181/root": "must be HOST:PORT",
	} {
		args := []string{"--store", "raft://1@127.0.0.1:1"}
		if strings.HasPrefix(line, "zookeeper.") {
			args = nil
		}
		refused := check(t, good+line, args...)
		require.Equal(t, cli.Usage, refused.Code, line)
		require.Contains(t, refused.Stderr, words)
		require.NotContains(t, refused.Stderr, "hunter2")
	}
}

func TestAStartingBrokerIsAliveButNotReady(t *testing.T) {
	m, err := startMonitor(t.Context(), "", slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	defer m.close()
	statuses := func() (all []int) {
		for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
			w := httptest.NewRecorder()
			m.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
			all = append(all, w.Code)
		}
		return all
	}
	require.Equal(t, []int{200, 503, 503}, statuses())
	b, err := broker.Start(t.Context(), broker.Config{Dir: t.TempDir()})
	require.NoError(t, err)
	defer b.Close()
	m.attach(b, false)
	require.Equal(t, []int{200, 200, 200}, statuses())
}

func TestASettingThatProtectsNothingIsRefusedWhileAListenerIsOpen(t *testing.T) {
	ca := testcert.New(t)
	keys := "ssl.keystore.location=" + filepath.ToSlash(ca.Issue("broker").File) + "\nssl.truststore.location=" + filepath.ToSlash(ca.File) + "\n"
	users := "sasl.users.file=" + write(t, "a=b") + "\n"
	var (
		open       = "listeners=PLAINTEXT://:0\n"
		encrypted  = "listeners=SSL://:0\n" + keys
		mutual     = encrypted + "ssl.client.auth=required\n"
		withSASL   = plainListener + users
		withBoth   = "listeners=SASL_SSL://:0\nsasl.enabled.mechanisms=PLAIN\n" + users + keys
		besideOpen = withBoth + "listeners=SASL_SSL://:0,PLAINTEXT://:1\n"
	)
	for _, tc := range []struct {
		line            string
		refused, warned []string
	}{
		{users, []string{open, encrypted}, []string{mutual}},
		{"sasl.enabled.mechanisms=PLAIN", []string{open, encrypted}, []string{mutual}},
		{"ssl.client.auth=required", []string{open, withSASL, besideOpen}, []string{withBoth}},
		{keys, []string{open, withSASL}, nil},
		{"super.users=User:a", []string{open, besideOpen}, []string{withSASL}},
		{"sasl.jaas.config=a;", []string{open}, []string{withSASL}},
		{"listener.name.plaintext.ssl.client.auth=required", []string{open, besideOpen}, nil},
		{"listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=a;", nil, []string{besideOpen}},
	} {
		name, _, _ := strings.Cut(tc.line, "=")
		for _, listeners := range tc.refused {
			check(t, "log.dirs=d\n"+listeners+tc.line).Fails(t, cli.Usage, name+" has no effect")
		}
		for _, listeners := range tc.warned {
			check(t, "log.dirs=d\n"+listeners+tc.line).Fails(t, cli.OK, name+" has no effect")
		}
	}
	require.Empty(t, check(t, "log.dirs=d\nssl.client.auth=none\nsasl.enabled.mechanisms=GSSAPI\nssl.keystore.type=JKS").Stderr)

	check(t, "log.dirs=d\nzookeeper.connect=a:1\nstore.username=u").Fails(t, cli.Usage, "store.username needs store.password")
	check(t, "log.dirs=d\nzookeeper.connect=a:1\nstore.password=p").Fails(t, cli.Usage, "store.password needs store.username")
	check(t, "log.dirs=d\nstore.username=u").Fails(t, cli.Usage, "store.username has no effect")
}

func TestRaftsPortIsAsStrongAsTheListeners(t *testing.T) {
	ca := testcert.New(t)
	const url = "raft://0@127.0.0.1:1"
	files := func(ca *testcert.Authority) string {
		return fmt.Sprintf("%s?cert=%s&key=%[2]s&ca=%s", url, ca.Issue("voter").File, ca.File)
	}
	const jaas = "listener.name.%s.%s.sasl.jaas.config=a.%sLoginModule required username=%q password=\"p\";\n"
	controller := func(protocol string) string {
		return "controller.listener.names=CONTROLLER\nlistener.security.protocol.map=INTERNAL:SSL,CLIENTS:SASL_SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:" + protocol + "\n"
	}
	var (
		mutual      = secured(t, ca)
		keys        = "ssl.keystore.location=" + filepath.ToSlash(ca.Issue("broker").File) + "\nssl.truststore.location=" + filepath.ToSlash(ca.File) + "\n"
		withSASL    = "log.dirs=d\n" + plainListener + fmt.Sprintf(jaas, "sasl_plaintext", "plain", "Plain", "broker")
		ownSASL     = "listener.name.controller.sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512\nsasl.mechanism.controller.protocol=SCRAM-SHA-256\n" + fmt.Sprintf(jaas, "controller", "scram-sha-256", "Scram", "voter")
		openBrokers = mutual + "listener.name.internal.ssl.client.auth=none\ninter.broker.principals=User:ANONYMOUS\n"
	)
	for _, tc := range []struct{ settings, url, want string }{
		{"log.dirs=d", url, "clear text"},
		{"log.dirs=d\nlisteners=SSL://:0\n" + keys, url, "TLS"},
		{mutual, url, `mutual TLS, only ["User:CN=broker"]`},
		{withSASL, url, `clear text, SASL PLAIN, only ["User:broker"]`},
		{mutual + controller("SASL_SSL") + ownSASL, url, `TLS, SASL SCRAM-SHA-256, only ["User:voter"]`},
		{mutual + controller("PLAINTEXT"), url, `mutual TLS, only ["User:CN=broker"]`},
		{withSASL + controller("SSL") + keys, url, `TLS, SASL PLAIN, only ["User:broker"]`},
		{openBrokers + controller("SSL"), url, `mutual TLS, only ["User:CN=broker"]`},
		{withSASL, files(ca), "mutual TLS"},
		{mutual + controller("SASL_PLAINTEXT") + ownSASL, url, `TLS, SASL SCRAM-SHA-256, only ["User:voter"]`},
		{mutual, files(ca), `mutual TLS, only ["User:CN=voter"]`},
		{openBrokers, url + "?trusted-network=true", "TLS, open to all on a trusted network"},
	} {
		printed := clitest.Decode[struct{ Security []string }](t, check(t, tc.settings, "--store", tc.url).OK(t))
		require.Contains(t, printed.Security, "Raft's port: "+tc.want)
	}
	check(t, openBrokers, "--store", url).Fails(t, cli.Usage, "anyone could change the cluster through Raft's port")
	check(t, mutual+controller("SASL_SSL"), "--store", url).Fails(t, cli.Usage, "listener.name.controller.plain.sasl.jaas.config must have the username")
	require.Empty(t, check(t, mutual+controller("SASL_SSL")+ownSASL).Stderr, "a lone broker has no such port")
	check(t, "log.dirs=d\nsasl.enabled.mechanisms=PLAIN\n"+controller("SASL_SSL")).Fails(t, cli.OK, "only for listener CONTROLLER, which is not opened")
	for _, unused := range []string{"sasl.users.file=users", "ssl.client.auth=required"} {
		check(t, "log.dirs=d\n"+controller("SASL_SSL")+unused).Fails(t, cli.Usage, "has no effect")
	}
	require.Equal(t, []string{"User:CN=voter", "User:broker"}, planOf(t, withSASL+"inter.broker.principals=User:CN=voter", url).Identity.Principals)

	serverOnly := ca.IssueWith(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} })
	check(t, mutual+"ssl.keystore.location="+filepath.ToSlash(serverOnly.File), "--store", url).Fails(t, cli.Usage, "it is for servers only")
}

func TestAnotherBrokersCertificateMustBeForItsHostAsInJava(t *testing.T) {
	ca := testcert.New(t)
	named := func(commonName string, dnsNames ...string) testcert.Identity {
		return ca.IssueWith(func(c *x509.Certificate) { c.Subject.CommonName, c.DNSNames, c.IPAddresses = commonName, dnsNames, nil })
	}
	strict := planOf(t, secured(t, ca), "zk://a:1").Identity.TLS
	anyHost := planOf(t, secured(t, ca)+"ssl.endpoint.identification.algorithm=", "zk://a:1").Identity.TLS
	for _, tc := range []struct {
		client *tls.Config
		server testcert.Identity
		host   string
		want   bool
	}{
		{strict, ca.Issue("a"), "127.0.0.1", true},
		{strict, ca.Issue("a"), "127.0.0.2", false},
		{strict, named("Kafka-1"), "kafka-1", true},
		{strict, named("*.example"), "kafka-1.example", true},
		{strict, named("10.0.0.1"), "10.0.0.1", true},
		{strict, named("kafka-1"), "kafka-2", false},
		{strict, named("kafka-1", "other"), "kafka-1", false},
		{anyHost, named("kafka-1"), "kafka-2", true},
		{anyHost, testcert.New(t).Issue("kafka-1"), "kafka-1", false},
	} {
		_, err := tlsclient.SelfTest(t.Context(), tc.client, ca.ConfigFor(tc.server), tc.host+":9092")
		require.Equal(t, tc.want, err == nil, "%s at %s: %v", tc.server.Leaf.Subject, tc.host, err)
	}
}

func TestACertificateThatCannotBeReadDoesNotSpoilItsTrustStore(t *testing.T) {
	ca := testcert.New(t)
	bundle := write(t, "-----BEGIN CERTIFICATE-----\nMAA=\n-----END CERTIFICATE-----\n"+string(contentsOf(t, ca.File)))
	check(t, secured(t, ca)+"ssl.truststore.location="+bundle, "--id", "0", "--store", "raft://0@a:1").Fails(t, cli.OK, "the others are trusted")
}

func TestACheckWarnsOfSettingsThatCannotMeanWhatTheySay(t *testing.T) {
	good := secured(t, testcert.New(t))
	for line, words := range map[string]string{
		"super.users=User:ann,User:bob":                   "separate several with semicolons",
		"super.users=ann":                                 "which names nobody",
		"inter.broker.principals=User:a, User:b":          "separate several with semicolons",
		"advertised.listeners=INTERNAL://other.test:9092": "is not for the host that listener INTERNAL advertises",
	} {
		check(t, good+line, "--id", "0", "--store", "raft://1@127.0.0.1:1").Fails(t, cli.OK, words)
	}
}
