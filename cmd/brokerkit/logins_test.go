package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/access"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
	"github.com/brokerkit/brokerkit/internal/testing/testissuer"
)

const (
	plainListener = "listeners=SASL_PLAINTEXT://127.0.0.1:0\nsasl.enabled.mechanisms=PLAIN\n"
	plainModule   = "org.apache.kafka.common.security.plain.PlainLoginModule required "
	plainJAAS     = "listener.name.sasl_plaintext.plain.sasl.jaas.config=" + plainModule
)

// A running is a lone broker, whose files are looked at only when the test says.
type running struct {
	*broker.Broker
	*reloader
	t    *testing.T
	file string
	log  strings.Builder // of the reloader
}

func startFrom(t *testing.T, contents string) *running {
	r := &running{t: t, file: write(t, "log.dirs="+filepath.ToSlash(t.TempDir())+"\n"+contents)}
	translate := func(previous *access.Access) (*serveConfig, error) {
		return newServeConfig([]string{r.file}, &serveFlags{}, func(string) bool { return false }, previous)
	}
	p, err := translate(nil)
	require.NoError(t, err)
	r.reloader = &reloader{access: p.access, loaded: p.files, logger: slog.New(slog.NewTextHandler(&r.log, nil))}
	r.translate = func(previous *access.Access) (*access.Access, fileDigests, error) {
		p, err := translate(previous)
		return p.access, p.files, err
	}
	r.Broker, err = broker.Start(t.Context(), p.Config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, r.Close()) })
	return r
}

func (r *running) try(opts ...kgo.Opt) error {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(r.Addr()), kgo.RequestRetries(0))...)
	require.NoError(r.t, err)
	defer client.Close()
	_, err = client.SeedBrokers()[0].Request(r.t.Context(), kmsg.NewPtrMetadataRequest())
	return err
}

func (r *running) admits(user, password string) bool {
	err := r.try(kgo.SASL(plain.Auth{User: user, Pass: password}.AsMechanism()))
	require.True(r.t, err == nil || errors.Is(err, kerr.SaslAuthenticationFailed), "%v", err)
	return err == nil
}

// change rewrites a file, and lets the reloader see it settle.
func (r *running) change(path string, contents []byte) {
	require.NoError(r.t, os.WriteFile(path, contents, 0o600))
	r.checkFiles()
	r.checkFiles()
}

func contentsOf(t *testing.T, path string) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func TestJAASLetsInOnlyItsUsers(t *testing.T) {
	t.Parallel()
	r := startFrom(t, plainListener+plainJAAS+`username="out" password="p" user_ann="a" user_bo='two words' /* user_gone="b" */;`)
	require.True(t, r.admits("ann", "a"))
	require.True(t, r.admits("bo", "two words"))
	require.False(t, r.admits("bo", "'two"))
	require.False(t, r.admits("gone", "b"))
	require.False(t, r.admits("out", "p"))
}

func TestUsersComeFromTheJAASFileThatKafkaOptsNames(t *testing.T) {
	t.Setenv("KAFKA_OPTS", "-Xmx1g -Dpw=from-a-flag -Djava.security.auth.login.config="+write(t, strings.ReplaceAll("\uFEFF"+`
KafkaServer { `+plainModule+` user_general="g"; };
sasl_plaintext.KafkaServer {
  org.apache.kafka.common.security.scram.ScramLoginModule required user_scram="s";
  `+plainModule+` username="out" password="p" user_ann="${pw}";
  `+plainModule+` user_ann="second" user_bo="b";
};
KafkaClient { `+plainModule+` user_client="c"; };`, "\n", "\r\n")))
	r := startFrom(t, plainListener)
	require.True(t, r.admits("ann", "from-a-flag"))
	require.True(t, r.admits("bo", "b"))
	for user, password := range map[string]string{"ann": "second", "general": "g", "scram": "s", "client": "c", "out": "p"} {
		require.False(t, r.admits(user, password), user)
	}
	check(t, "log.dirs=d").Fails(t, cli.Usage, "has no effect: no listener uses it, and listener PLAINTEXT lets in anyone")

	t.Setenv("KAFKA_OPTS", "-Djava.security.auth.login.config="+write(t, `Client { a.DigestLoginModule required username="u" password="p"; };`))
	check(t, "log.dirs=d").OK(t)
	check(t, "log.dirs=d\nzookeeper.connect=a:1").Fails(t, cli.Usage, "has a section Client")
}

func TestALineOfAUsersFileThatIsNoLoginIsNamed(t *testing.T) {
	for line, why := range map[string]string{
		"Production hunter2":    "not NAME=PASSWORD",
		"Users: hunter2":        "not NAME=PASSWORD",
		"All users = hunter2":   "not NAME=PASSWORD",
		"[hunter2]":             "not NAME=PASSWORD",
		"username=password":     "not NAME=PASSWORD",
		";gone=hunter2":         "not NAME=PASSWORD",
		"//gone=hunter2":        "not NAME=PASSWORD",
		"bo=":                   "password is empty",
		`bo="hunter2"`:          "quotes would be part",
		"bo= # hunter2":         "a comment must have a line of its own",
		"bo=${env:hunter2}":     "a reference is not resolved",
		"bo=hunter2\\\neve=e":   "a backslash would be lost",
		"bo=hunter2 # from ops": "a comment must have a line of its own",
		"bo=hunter2\u00A0x":     "no-break space",
		"bo=hunter2e\u0301":     "separate accent",
		"ann=hunter2":           "line 2 gives this user another password",
	} {
		refused := check(t, "log.dirs=d\n"+plainListener+"sasl.users.file="+write(t, "# Users\nann=a\n"+line))
		refused.Fails(t, cli.Usage, "file.properties:3: ")
		require.Contains(t, refused.Stderr, why, line)
		require.NotContains(t, refused.Stderr, "hunter2")
	}
	r := startFrom(t, plainListener+"sasl.users.file="+write(t, `a\ b = x\ #y`+"\nc="+`\"z"`+"\nd==#:"))
	require.True(t, r.admits("a b", "x #y") && r.admits("c", `"z"`) && r.admits("d", "=#:"))
}

func TestUsersAreReloadedOnceTheirFileHasSettled(t *testing.T) {
	t.Parallel()
	users := write(t, "ann=old\ngone=g\n")
	r := startFrom(t, plainListener+"sasl.users.file="+users+"\n")

	require.NoError(t, os.WriteFile(users, []byte("ann=ne"), 0o600))
	r.checkFiles()
	require.False(t, r.admits("ann", "ne"), "it may be half written")
	r.change(users, []byte("ann=new\n"))
	require.True(t, r.admits("ann", "new"))
	require.False(t, r.admits("ann", "old") || r.admits("gone", "g"))

	r.change(users, []byte("A title\nann=newer\n"))
	r.checkFiles()
	require.True(t, r.admits("ann", "new"))
	require.Equal(t, 1, strings.Count(r.log.String(), "the earlier ones stay in use"))
	require.Contains(t, r.log.String(), "file.properties:1: the line is not")
	r.change(users, []byte("ann=newer\n"))
	require.True(t, r.admits("ann", "newer"))

	original := contentsOf(t, r.file)
	r.change(r.file, append(original, plainJAAS+`user_bo="b";`...))
	require.True(t, r.admits("bo", "b"))
	r.change(r.file, []byte("log.dirs=d\nlisteners=SASL_PLAINTEXT://:0\nlistener.security.protocol.map=SASL_PLAINTEXT:PLAINTEXT"))
	require.Contains(t, r.log.String(), "takes a restart")
	require.False(t, r.admits("bo", "wrong"))
}

func TestKeysAndAuthoritiesAreReloaded(t *testing.T) {
	t.Parallel()
	old, next := testcert.New(t), testcert.New(t)
	keys, trusted := old.Issue("broker").File, write(t, string(contentsOf(t, old.File)))
	r := startFrom(t, fmt.Sprintf("listeners=SSL://127.0.0.1:0\nssl.client.auth=required\nssl.keystore.location=%s\nssl.truststore.location=%s\n", filepath.ToSlash(keys), trusted))
	before, after := old.Config("client"), next.Config("client")
	before.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	require.NoError(t, r.try(kgo.DialTLSConfig(before)))
	require.Error(t, r.try(kgo.DialTLSConfig(after)))

	r.change(trusted, contentsOf(t, next.File))
	require.Error(t, r.try(kgo.DialTLSConfig(before)), "not even by resuming its session")
	r.change(keys, contentsOf(t, next.Issue("broker").File)[:400])
	require.Contains(t, r.log.String(), "cut short")
	r.change(keys, contentsOf(t, next.Issue("broker").File))
	require.NoError(t, r.try(kgo.DialTLSConfig(after)))

	for why, spoil := range map[string]func(*x509.Certificate){
		"expired at":          func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) },
		"lose its host's cer": func(c *x509.Certificate) { c.IPAddresses = nil },
	} {
		r.change(keys, contentsOf(t, next.IssueWith(spoil).File))
		require.Contains(t, r.log.String(), why)
		require.NoError(t, r.try(kgo.DialTLSConfig(after)))
	}
}

func TestAReloadDoesNotTakeABrokerOutOfItsCluster(t *testing.T) {
	ca := testcert.New(t)
	translate := func(extra string) *access.Access { return planOf(t, secured(t, ca)+extra, "zk://a:1").access }
	renamed := "ssl.keystore.location=" + filepath.ToSlash(ca.Issue("other").File) + "\n"
	require.ErrorContains(t, translate("").Reload(translate(renamed)), "would make this broker User:CN=other")
	const both = "inter.broker.principals=User:CN=broker;User:CN=other\n"
	require.NoError(t, translate(both).Reload(translate(both+renamed)))

	borrowed := "log.dirs=d\n" + plainListener + plainJAAS + `username="b" password="p";` + "\ncontroller.listener.names=C\n"
	own := borrowed + "listener.security.protocol.map=C:SASL_PLAINTEXT\nlistener.name.c.plain.sasl.jaas.config=" + plainModule + `username="b" password="p" user_c="c";`
	const url = "raft://0@a:1"
	require.ErrorContains(t, planOf(t, borrowed, url).access.Reload(planOf(t, own, url).access), "takes a restart", "or clients would get the controller's users")
}

func TestTokensAndStoredUsersThroughTheCommands(t *testing.T) {
	t.Parallel()
	issuer := testissuer.New(t)
	keys, _ := issuer.Serve()
	settings := "listeners=SASL_PLAINTEXT://127.0.0.1:0\nsasl.enabled.mechanisms=OAUTHBEARER,SCRAM-SHA-512\n" +
		"authorizer.class.name=kafka.security.authorizer.AclAuthorizer\nsuper.users=User:admin\n" +
		"listener.name.sasl_plaintext.oauthbearer.sasl.oauthbearer.jwks.endpoint.url=" + keys + "\n"
	const whose, forWhom = "sasl.oauthbearer.expected.issuer=" + testissuer.Name + "\n", "sasl.oauthbearer.expected.audience=a," + testissuer.Audience + "\n"
	check(t, "log.dirs=d\n"+settings+whose).Fails(t, cli.Usage, "sasl.oauthbearer.expected.audience must be set")
	check(t, "log.dirs=d\n"+settings+forWhom).Fails(t, cli.Usage, "sasl.oauthbearer.expected.issuer must be set")
	r := startFrom(t, settings+whose+forWhom)

	as := func(user string, lifetime time.Duration, args ...string) []string {
		return append(args, "-b", r.Addr(), "--token-file", write(t, issuer.Token(user, lifetime, nil)+"\n"))
	}
	password := write(t, "\uFEFFtwo wörds\r\n")
	asBo := []string{"topics", "list", "-b", r.Addr(), "--user", "bo", "--sasl", "scram-sha-512", "--password-file", password}
	run(t, asBo...).Fails(t, cli.Denied, "SASL_AUTHENTICATION_FAILED")
	run(t, as("admin", -time.Hour, "users", "list")...).Fails(t, cli.Denied, "refused the token")
	run(t, as("ann", time.Hour, "users", "set", "bo", "--new-password-file", password)...).Fails(t, cli.Denied, "CLUSTER_AUTHORIZATION_FAILED")

	set := clitest.Run(t.Context(), newRoot(), "two wörds\n", as("admin", time.Hour, "users", "set", "bo")...)
	require.Equal(t, "bo: set for SCRAM-SHA-256\nbo: set for SCRAM-SHA-512\n", set.OK(t))
	run(t, asBo...).OK(t)
	require.Regexp(t, `bo\s+SCRAM-SHA-512\s+4096`, run(t, as("admin", time.Hour, "users", "list")...).OK(t))
	require.Equal(t, "bo: deleted\n", run(t, as("admin", time.Hour, "users", "delete", "bo")...).OK(t))
	run(t, as("admin", time.Hour, "users", "delete", "bo")...).Fails(t, cli.Failed, "it is not in the store")
	run(t, asBo...).Fails(t, cli.Denied, "SASL_AUTHENTICATION_FAILED")
}

func TestASessionsLimitMayBeSetForOneListenerOrMechanism(t *testing.T) {
	const general = "connections.max.reauth.ms=60000\n"
	for settings, want := range map[string]time.Duration{
		general: time.Minute,
		general + "listener.name.sasl_plaintext.connections.max.reauth.ms=0\n":             0,
		general + "listener.name.sasl_plaintext.plain.connections.max.reauth.ms=3600000\n": time.Hour,
	} {
		conn, err := net.Dial("tcp", startFrom(t, plainListener+settings+plainJAAS+`user_a="b";`).Addr())
		require.NoError(t, err)
		defer conn.Close()
		var resp kmsg.Response
		for _, req := range []kmsg.Request{
			&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}, &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("\x00a\x00b")},
		} {
			_, err = conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, req, 0))
			require.NoError(t, err)
			var size uint32
			require.NoError(t, binary.Read(conn, binary.BigEndian, &size))
			body, err := io.ReadAll(io.LimitReader(conn, int64(size)))
			resp = req.ResponseKind()
			require.NoError(t, errors.Join(err, resp.ReadFrom(body[4:])))
		}
		millis := resp.(*kmsg.SASLAuthenticateResponse).SessionLifetimeMillis
		require.Equal(t, want, (time.Duration(millis) * time.Millisecond).Round(time.Minute))
	}
}
