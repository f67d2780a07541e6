package main

import (
	"crypto/tls"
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
	"github.com/brokerkit/brokerkit/internal/testcert"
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

func planOf(t *testing.T, contents, store string) *plan {
	p, err := newPlan([]string{write(t, contents)}, &serveFlags{store: store}, func(string) bool { return false })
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
	require.Equal(t, []string{"u", "'x #"}, []string{p.storeLogin.Username, p.storeLogin.Password})
	require.True(t, p.storeLogin.TLS.RootCAs.Equal(ca.Pool))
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
		"ssl.keystore.location=" + write(t, "hunter2"):      "a Java key store must be converted",
		"ssl.truststore.location=":                          "ssl.client.auth needs ssl.truststore.location",
		"ssl.client.auth=true":                              "must be none, requested or required",
		"ssl.client.auth=none":                              "any client of it could act as a broker",
		"ssl.enabled.protocols=TLSv1":                       "must list TLSv1.2, TLSv1.3 or both",
		"sasl.enabled.mechanisms=GSSAPI":                    "must list some of PLAIN",
		"sasl.users.file=" + write(t, "hunter2"):            "name or password is empty",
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
	m.show(b)
	require.Equal(t, []int{200, 200, 200}, statuses())
}
