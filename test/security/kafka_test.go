package security

import (
	"context"
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/brokerkit/brokerkit/internal/testing/testcert"
	"github.com/brokerkit/brokerkit/internal/testing/testissuer"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

const (
	plainModule = "org.apache.kafka.common.security.plain.PlainLoginModule required "
	scramModule = "org.apache.kafka.common.security.scram.ScramLoginModule required "
	oauthModule = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
)

const jaasFile = `/* For listeners with no section. */
KafkaServer { ` + plainModule + `user_general="g"; };
file.KafkaServer {
	` + scramModule + `user_scram="s";
	` + plainModule + `username="out" password="p"
	// user_gone="b"
	user_ann="${password}" user_bo=bare-word.1 "user_c d"="\101\"";
	` + plainModule + `user_ann="second" user_eve="e";
};
`

// A site is Kafka or brokerkit, alone, with the settings of a [comparison].
type site struct {
	t *testing.T
	// addrs is by listener. PLAINTEXT's clients are super users.
	addrs map[string]string
}

// A comparison has both, with the same files.
type comparison struct {
	ca           *testcert.Authority
	issuer       *testissuer.Issuer
	tokenURL     string
	theirs, ours site
}

var furtherListeners = []string{"CERTS", "MAPPED", "SETTING", "FILE", "TIMED"}

func startBoth(t *testing.T) *comparison {
	c := &comparison{ca: testcert.New(t), issuer: testissuer.New(t)}
	var keySet string
	keySet, c.tokenURL = c.issuer.Serve()
	settings := map[string]string{
		"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,CERTS:SSL,MAPPED:SSL,SETTING:SASL_PLAINTEXT,FILE:SASL_PLAINTEXT,TIMED:SASL_PLAINTEXT",
		"authorizer.class.name":          "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users":                    "User:ANONYMOUS;User:CN=admin;User:java;User:franz",

		"ssl.keystore.location": keyStore(t, "pkcs12", c.ca, c.ca.Issue("broker"), storePassword), "ssl.keystore.password": storePassword,
		"ssl.truststore.location": trustStore(t, "jks", c.ca, ""), "ssl.client.auth": "required",
		"listener.name.mapped.ssl.principal.mapping.rules": "RULE:^CN=(.*?),O=Shop$/$1/L",

		"sasl.enabled.mechanisms": "PLAIN",
		"listener.name.setting.plain.sasl.jaas.config": plainModule + `username="out" password="p" user_ann="a" /* user_gone="b" */ user_bo='two words' ` +
			`user_eve="first" user_eve="${env:HOME}";`,
		"config.providers": "env", "config.providers.env.class": "org.apache.kafka.common.config.provider.EnvVarConfigProvider",

		"listener.name.timed.sasl.enabled.mechanisms":                        "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
		"listener.name.timed.plain.connections.max.reauth.ms":                "2000",
		"listener.name.timed.scram-sha-512.connections.max.reauth.ms":        "1500",
		"listener.name.timed.oauthbearer.connections.max.reauth.ms":          "1500",
		"listener.name.timed.plain.sasl.jaas.config":                         plainModule + `user_ann="a" user_bo="b";`,
		"listener.name.timed.scram-sha-512.sasl.jaas.config":                 scramModule + ";",
		"listener.name.timed.oauthbearer.sasl.jaas.config":                   oauthModule + ";",
		"listener.name.timed.oauthbearer.sasl.server.callback.handler.class": "org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler",
		"sasl.oauthbearer.jwks.endpoint.url":                                 keySet,
		"sasl.oauthbearer.expected.issuer":                                   testissuer.Name,
		"sasl.oauthbearer.expected.audience":                                 testissuer.Audience,
	}
	properties := []string{"java.security.auth.login.config=" + write(t, "%s", jaasFile), "password=from-a-flag", "org.apache.kafka.sasl.oauthbearer.allowed.urls=" + keySet}

	var listeners []string
	c.theirs, listeners = newSite(t)
	c.theirs.addrs["PLAINTEXT"] = kafka.Start(t, kafka.Config{Settings: settings, Listeners: listeners, Properties: properties}).Addr

	c.ours, listeners = newSite(t)
	c.ours.addrs["PLAINTEXT"] = freeAddr(t)
	text := "log.dirs=" + t.TempDir() + "\nlisteners=PLAINTEXT://" + c.ours.addrs["PLAINTEXT"] + "," + strings.Join(listeners, ",") + "\n"
	for name, value := range settings {
		text += name + "=" + value + "\n"
	}
	cmd := exec.Command(serve.Binary(t), "serve", write(t, "%s", text))
	cmd.Env = append(cmd.Environ(), "KAFKA_OPTS=-D"+strings.Join(properties, " -D"))
	require.NoError(t, proc.Background(t, cmd).Await(func() error { return wire.Ping(c.ours.addrs["PLAINTEXT"]) }))
	return c
}

func newSite(t *testing.T) (s site, listeners []string) {
	s.addrs = map[string]string{}
	for _, name := range furtherListeners {
		s.addrs[name] = freeAddr(t)
		listeners = append(listeners, name+"://"+s.addrs[name])
	}
	return s, listeners
}

// run requires the same observations, by name, of both brokers.
func (c *comparison) run(t *testing.T, name string, want map[string]string, observe func(site) map[string]string) {
	t.Run(name, func(t *testing.T) {
		require.Equal(t, want, observe(site{t, c.theirs.addrs}), "Kafka")
		require.Equal(t, want, observe(site{t, c.ours.addrs}), "brokerkit")
	})
}

func (s site) client(listener string, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(s.addrs[listener]))...)
	require.NoError(s.t, err)
	s.t.Cleanup(client.Close)
	return client
}

// talk sends requests on one new connection, and says what came of each.
func (s site) talk(listener string, requests ...kmsg.Request) string {
	conn := s.dial(listener)
	var said []string
	for _, req := range requests {
		said = append(said, outcome(conn.Do(req)))
	}
	return strings.Join(said, " ")
}

func (s site) dial(listener string) *wire.Conn {
	conn, err := wire.Dial(s.addrs[listener])
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func outcome(resp kmsg.Response, err error) string {
	var code int16
	switch r := resp.(type) {
	case *kmsg.SASLHandshakeResponse:
		code = r.ErrorCode
	case *kmsg.SASLAuthenticateResponse:
		if code = r.ErrorCode; err == nil && code == 0 && len(r.SASLAuthBytes) > 0 {
			return "challenge"
		}
	}
	if err != nil {
		return "closed"
	} else if code != 0 {
		return kerr.TypedErrorForCode(code).Message
	}
	return "ok"
}

func handshake(mechanism string) kmsg.Request {
	return &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: mechanism}
}

func message(text string) kmsg.Request {
	return &kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte(text)}
}

func password(user, password string) kmsg.Request { return message("\x00" + user + "\x00" + password) }

func bearer(token string) kmsg.Request { return message("n,,\x01auth=Bearer " + token + "\x01\x01") }

var anyRequest = &kmsg.MetadataRequest{Version: 1}

func TestTheSameFilesLetInTheSameClientsAsOnKafka(t *testing.T) {
	c := startBoth(t)
	c.compareJAAS(t)
	c.compareCertificates(t)
	c.compareTokens(t)
	c.compareSessions(t)
	c.compareClients(t)
	c.compareTransactionRules(t)
	c.compareConsumerGroupRules(t)
}

func (c *comparison) compareJAAS(t *testing.T) {
	home := os.Getenv("HOME")
	logins := []string{
		"ann:a", "gone:b", "out:p", "bo:two words", "bo:'two", "eve:first", "eve:" + home,
		"ann:from-a-flag", "ann:second", "bo:bare-word.1", `c d:A"`, "eve:e", "scram:s", "general:g",
	}
	c.run(t, "JAAS", map[string]string{
		"SETTING": "ann:a|bo:two words|eve:" + home,
		"FILE":    `ann:from-a-flag|bo:bare-word.1|c d:A"|eve:e`,
	}, func(s site) map[string]string {
		admitted := func(listener string) string {
			return strings.Join(slices.DeleteFunc(slices.Clone(logins), func(login string) bool {
				user, secret, _ := strings.Cut(login, ":")
				return s.talk(listener, handshake("PLAIN"), password(user, secret)) != "ok ok"
			}), "|")
		}
		return map[string]string{"SETTING": admitted("SETTING"), "FILE": admitted("FILE")}
	})
}

func (c *comparison) compareCertificates(t *testing.T) {
	const allowed, denied = "allowed", "TOPIC_AUTHORIZATION_FAILED"
	// Each is a listener, and a subject from its most general step.
	want := map[string]string{
		"CERTS CN=admin": allowed, "CERTS CN=Guests CN=admin": denied,
		"CERTS CN=c O=y": allowed, "CERTS O=y CN=c": denied,
		"CERTS OU=y OU=x CN=d": allowed, "CERTS OU=y+OU=x CN=d": denied,
		"CERTS DC=org DC=x UID=u EMAIL=a": allowed,
		"MAPPED O=Shop CN=Near":           allowed, "MAPPED O=Shop CN=Far": denied, "MAPPED O=Shop CN=Barred": denied,
		"MAPPED CN=admin": "closed",
	}
	c.run(t, "certificates and subnets", want, func(s site) map[string]string {
		admin := kadm.NewClient(s.client("PLAINTEXT"))
		_, err := admin.CreateTopic(s.t.Context(), 1, 1, nil, "t")
		require.NoError(s.t, err)
		add := func(rules *kadm.ACLBuilder) {
			results, err := admin.CreateACLs(s.t.Context(), rules.Topics("t").ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpDescribe))
			require.NoError(s.t, err)
			require.NoError(s.t, results[0].Err)
		}
		add(kadm.NewACLs().Deny("User:barred").DenyHosts("127.0.0.0/24"))
		add(kadm.NewACLs().Allow("User:O=y,CN=c", "User:CN=d,OU=x,OU=y", "User:1.2.840.113549.1.9.1=#130161,UID=u,DC=x,DC=org", "User:barred"))
		add(kadm.NewACLs().Allow("User:far").AllowHosts("10.0.0.0/8", "fd00::/8"))
		add(kadm.NewACLs().Allow("User:near").AllowHosts("127.0.0.0/8"))
		describe := func(holder string) string {
			fields := strings.Fields(holder)
			id := c.ca.IssueWith(func(cert *x509.Certificate) { cert.RawSubject = testcert.Subject(s.t, fields[1:]...) })
			req := &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new("t")}}}
			resp, err := req.RequestWith(s.t.Context(), s.client(fields[0], kgo.DialTLSConfig(c.ca.ConfigFor(id))).SeedBrokers()[0])
			if err != nil {
				return "closed"
			} else if code := resp.Topics[0].ErrorCode; code != 0 {
				return kerr.TypedErrorForCode(code).Message
			}
			return allowed
		}
		require.Eventually(s.t, func() bool { return describe("MAPPED O=Shop CN=Near") == allowed }, proc.Patience, 20*time.Millisecond)
		got := map[string]string{}
		for holder := range want {
			got[holder] = describe(holder)
		}
		return got
	})
}

func (c *comparison) compareTokens(t *testing.T) {
	const refused = "ok challenge SASL_AUTHENTICATION_FAILED closed"
	changed := func(changes testissuer.Claims) string { return c.issuer.Token("ann", time.Hour, changes) }
	bad := map[string]string{
		"another issuer": changed(testissuer.Claims{"iss": "else"}), "another audience": changed(testissuer.Claims{"aud": "else"}),
		"no audience": changed(testissuer.Claims{"aud": nil}), "no expiry": changed(testissuer.Claims{"exp": nil}),
		"no time of issue": changed(testissuer.Claims{"iat": nil}), "no subject": changed(testissuer.Claims{"sub": nil}),
		"expired": c.issuer.Token("ann", -2*time.Second, nil), "another key": testissuer.New(t).Token("ann", time.Hour, nil),
	}
	want := map[string]string{"good": "ok ok ok", "as another": "ok SASL_AUTHENTICATION_FAILED closed"}
	for name := range maps.Keys(bad) {
		want[name] = refused
	}
	c.run(t, "tokens", want, func(s site) map[string]string {
		begin := handshake("OAUTHBEARER")
		got := map[string]string{
			"good":       s.talk("TIMED", begin, bearer(changed(testissuer.Claims{"aud": []string{"else", testissuer.Audience}})), anyRequest),
			"as another": s.talk("TIMED", begin, message("n,a=bo,\x01auth=Bearer "+changed(nil)+"\x01\x01"), anyRequest),
		}
		for name, token := range bad {
			got[name] = s.talk("TIMED", begin, bearer(token), message("\x01"), anyRequest)
		}
		return got
	})
}

func (c *comparison) compareSessions(t *testing.T) {
	c.run(t, "sessions", map[string]string{
		"seconds":           "2",
		"renewed":           "ok ok ok ok ok",
		"renewed twice":     "ok ok ok ok ILLEGAL_SASL_STATE ok",
		"as another":        "ok ok ok SASL_AUTHENTICATION_FAILED closed",
		"a wrong password":  "ok ok ok SASL_AUTHENTICATION_FAILED closed",
		"another mechanism": "ok ok ok closed",
		"with no lifetime":  "ok ok ILLEGAL_SASL_STATE ok",
	}, func(s site) map[string]string {
		plain, ann := handshake("PLAIN"), password("ann", "a")
		conn := s.dial("TIMED")
		require.Equal(s.t, "ok", outcome(conn.Do(plain)))
		began := time.Now()
		resp, err := conn.Do(ann)
		require.NoError(s.t, err)
		require.Eventually(s.t, func() bool { return outcome(conn.Do(anyRequest)) == "closed" }, proc.Patience, 50*time.Millisecond)
		require.GreaterOrEqual(s.t, time.Since(began), 1999*time.Millisecond)
		return map[string]string{
			"seconds":           fmt.Sprint((resp.(*kmsg.SASLAuthenticateResponse).SessionLifetimeMillis + 500) / 1000),
			"renewed":           s.talk("TIMED", plain, ann, plain, ann, anyRequest),
			"renewed twice":     s.talk("TIMED", plain, ann, plain, ann, plain, anyRequest),
			"as another":        s.talk("TIMED", plain, ann, plain, password("bo", "b"), anyRequest),
			"a wrong password":  s.talk("TIMED", plain, ann, plain, password("ann", "x"), anyRequest),
			"another mechanism": s.talk("TIMED", plain, ann, handshake("OAUTHBEARER"), bearer(c.issuer.Token("ann", time.Hour, nil))),
			"with no lifetime":  s.talk("SETTING", plain, ann, plain, anyRequest),
		}
	})
}

// compareClients has the Java client and franz-go log in again and again, as a stored user and with tokens.
func (c *comparison) compareClients(t *testing.T) {
	const renewed = "0 closed, 0 failed\n[franz, java]\n"
	c.run(t, "clients", map[string]string{"SCRAM-SHA-512": renewed, "OAUTHBEARER": renewed}, func(s site) map[string]string {
		ctx, cancel := context.WithTimeout(s.t.Context(), proc.Patience)
		defer cancel()
		admin := kadm.NewClient(s.client("PLAINTEXT"))
		_, err := admin.CreateTopic(ctx, 1, 1, nil, "renewed")
		require.NoError(s.t, err)
		_, err = admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: "java", Mechanism: kadm.ScramSha512, Iterations: 4096, Password: "j"}})
		require.NoError(s.t, err)
		kafka.Run(s.t, "org.apache.kafka.tools.ConfigCommand", "--bootstrap-server", s.addrs["PLAINTEXT"], "--alter",
			"--entity-type", "users", "--entity-name", "franz", "--add-config", "SCRAM-SHA-512=[iterations=8192,password=f]")

		logins := map[string]string{
			"SCRAM-SHA-512": scramModule + `username="java" password="j";`,
			"OAUTHBEARER": oauthModule + `clientId="java" clientSecret="s";` + "\nsasl.oauthbearer.token.endpoint.url=" + c.tokenURL +
				"\nsasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
		}
		programs := map[string]*proc.Process{}
		for mechanism, login := range logins {
			cmd := kafka.Command(s.t, "testdata/Renew.java", write(s.t, "bootstrap.servers=%s\nsecurity.protocol=SASL_PLAINTEXT\nsasl.mechanism=%s\nsasl.jaas.config=%s\n",
				s.addrs["TIMED"], mechanism, login))
			cmd.Args = slices.Insert(cmd.Args, 1, "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls="+c.tokenURL)
			programs[mechanism] = proc.Background(s.t, cmd)
		}
		s.renewWithFranz(ctx, scram.Auth{User: "franz", Pass: "f"}.AsSha512Mechanism())
		s.renewWithFranz(ctx, oauth.Auth{Token: c.issuer.Token("franz", time.Hour, nil)}.AsMechanism())
		got := map[string]string{}
		for mechanism, p := range programs {
			require.NoError(s.t, p.Wait())
			got[mechanism] = p.Stdout()
		}
		return got
	})
}

// counted counts logins and connections.
type counted struct {
	sasl.Mechanism
	logins, connections atomic.Int32
}

func (c *counted) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	c.logins.Add(1)
	return c.Mechanism.Authenticate(ctx, host)
}

func (c *counted) OnBrokerConnect(kgo.BrokerMetadata, time.Duration, net.Conn, error) {
	c.connections.Add(1)
}

// renewWithFranz produces until it has logged in three times more than it has connected.
func (s site) renewWithFranz(ctx context.Context, mechanism sasl.Mechanism) {
	count := &counted{Mechanism: mechanism}
	client := s.client("TIMED", kgo.SASL(count), kgo.WithHooks(count), kgo.DefaultProduceTopic("renewed"))
	for count.logins.Load() < count.connections.Load()+3 {
		require.NoError(s.t, client.ProduceSync(ctx, kgo.StringRecord("record")).FirstErr())
	}
}
