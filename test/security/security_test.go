package security

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/brokerkit/brokerkit/internal/testing/testcert"
	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

const aclCommand = "org.apache.kafka.tools.AclCommand"

const properties = `node.id=%[1]d
log.dirs=%[2]s
listeners=CLIENTS://%[3]s,INTERNAL://%[4]s
listener.security.protocol.map=INTERNAL:SSL,CLIENTS:SASL_SSL
inter.broker.listener.name=INTERNAL
ssl.keystore.type=PEM
ssl.keystore.location=%[5]s
ssl.truststore.type=PEM
ssl.truststore.location=%[6]s
ssl.client.auth=required
sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512,PLAIN
sasl.users.file=%[7]s
listener.name.clients.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required \
    user_carol="carol-secret";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:admin;User:carol
offsets.topic.num.partitions=3
`

type cluster struct {
	t  *testing.T
	ca *testcert.Authority
	// These are by broker: where clients connect, where metrics are, and the process.
	addrs, metrics []string
	brokers        []*proc.Process
}

func write(t *testing.T, format string, args ...any) string {
	name := filepath.Join(t.TempDir(), "file.properties")
	require.NoError(t, os.WriteFile(name, fmt.Appendf(nil, format, args...), 0o600))
	return name
}

func freeAddr(t *testing.T) string {
	addr, err := proc.FreeAddr()
	require.NoError(t, err)
	return addr
}

func start(t *testing.T) *cluster {
	c := &cluster{t: t, ca: testcert.New(t)}
	identity, users := c.ca.Issue("broker").File, write(t, "admin=admin-secret\nalice=alice-secret\n")
	store := backend.RaftURL(t, 3)
	for i := range 3 {
		c.addrs, c.metrics = append(c.addrs, freeAddr(t)), append(c.metrics, freeAddr(t))
		file := write(t, properties, i+1, t.TempDir(), c.addrs[i], freeAddr(t), identity, c.ca.File, users)
		cmd := exec.Command(serve.Binary(t), "serve", file, "--store", store, "--metrics", c.metrics[i], "--log-level", "debug")
		c.brokers = append(c.brokers, proc.Background(t, cmd))
	}
	c.awaitMetric("brokerkit_brokers 3")
	return c
}

func get(addr, path string) (string, error) {
	resp, err := http.Get("http://" + addr + path)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", path, resp.Status)
	}
	return string(body), err
}

// awaitMetric waits until every broker is ready and shows a line.
func (c *cluster) awaitMetric(line string) {
	for i, b := range c.brokers {
		require.NoError(c.t, b.Await(func() error {
			if _, err := get(c.metrics[i], "/readyz"); err != nil {
				return err
			}
			body, err := get(c.metrics[i], "/metrics")
			if err == nil && !strings.Contains(body, "\n"+line+"\n") {
				err = fmt.Errorf("the metrics lack %q", line)
			}
			return err
		}))
	}
}

func (c *cluster) franz(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(c.addrs...), kgo.DialTLSConfig(c.ca.Config("")), kgo.DefaultProduceTopic("orders"))...)
	require.NoError(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

func scramAs(user, password string) kgo.Opt {
	return kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism())
}

func (c *cluster) kcat(input string, args ...string) (string, error) {
	cmd := exec.Command("kcat", append([]string{"-b", c.addrs[1], "-X", "ssl.ca.location=" + c.ca.File}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	return proc.Run(cmd)
}

func kcatAs(mechanism, user, password string, args ...string) []string {
	return append([]string{
		"-X", "security.protocol=SASL_SSL", "-X", "sasl.mechanism=" + mechanism, "-X", "sasl.username=" + user, "-X", "sasl.password=" + password,
	}, args...)
}

// java runs one of Kafka's tools with SCRAM or, if user is empty, with TLS alone.
func (c *cluster) java(user, password, input, class string, args ...string) (string, error) {
	login := "security.protocol=SSL\nrequest.timeout.ms=1000\ndefault.api.timeout.ms=2000"
	if user != "" {
		login = fmt.Sprintf("security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\n"+
			"sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=%q password=%q;", user, password)
	}
	config := write(c.t, "%s\nssl.truststore.type=PEM\nssl.truststore.location=%s\n", login, c.ca.File)
	cmd := kafka.Command(c.t, class, append([]string{"--bootstrap-server", c.addrs[2], "--command-config", config}, args...)...)
	cmd.Stdin = strings.NewReader(input)
	return proc.Run(cmd)
}

func (c *cluster) acls(args ...string) string {
	out, err := c.java("admin", "admin-secret", "", aclCommand, args...)
	require.NoError(c.t, err)
	return out
}

const python = `
import sys, kafka
consumer = kafka.KafkaConsumer("orders", bootstrap_servers=sys.argv[1], auto_offset_reset="earliest", security_protocol="SASL_SSL",
    ssl_cafile=sys.argv[2], sasl_mechanism="SCRAM-SHA-256", sasl_plain_username="alice", sasl_plain_password="alice-secret")
print(next(consumer).value.decode())
`

func TestKafkasClientsUseASecureClusterAndAreRefusedWithout(t *testing.T) {
	c := start(t)
	ctx, cancel := context.WithTimeout(t.Context(), proc.Patience)
	defer cancel()
	admin, alice := kadm.NewClient(c.franz(scramAs("admin", "admin-secret"))), scramAs("alice", "alice-secret")
	_, err := admin.CreateTopic(ctx, 1, 3, map[string]*string{"min.insync.replicas": new("3")}, "orders")
	require.NoError(t, err)
	require.ErrorIs(t, c.franz(alice).ProduceSync(ctx, kgo.StringRecord("too early")).FirstErr(), kerr.TopicAuthorizationFailed)

	c.acls("--add", "--allow-principal", "User:alice", "--producer", "--consumer", "--topic", "ord", "--group", "g", "--resource-pattern-type", "prefixed")
	require.Contains(t, c.acls("--list", "--topic", "orders", "--resource-pattern-type", "match"), "(principal=User:alice, host=*, operation=WRITE, permissionType=ALLOW)")

	require.NoError(t, c.franz(alice).ProduceSync(ctx, kgo.StringRecord("franz-go")).FirstErr())
	_, err = c.kcat("kcat\n", kcatAs("SCRAM-SHA-512", "alice", "alice-secret", "-P", "-t", "orders")...)
	require.NoError(t, err)
	_, err = c.java("alice", "alice-secret", "java\n", kafka.ConsoleProducer, "--topic", "orders", "--sync")
	require.NoError(t, err)
	const all = "franz-go\nkcat\njava\n"
	for _, login := range [][]string{kcatAs("SCRAM-SHA-256", "alice", "alice-secret"), kcatAs("PLAIN", "carol", "carol-secret")} {
		out, err := c.kcat("", append(login, "-C", "-t", "orders", "-e")...)
		require.NoError(t, err)
		require.Equal(t, all, out)
	}
	out, err := c.java("alice", "alice-secret", "", kafka.ConsoleConsumer, "--topic", "orders", "--group", "g1", "--from-beginning", "--max-messages", "3")
	require.NoError(t, err)
	require.Contains(t, out, all)
	require.Equal(t, "franz-go\n", proc.MustRun(t, exec.Command("/usr/bin/python3", "-c", python, c.addrs[0], c.ca.File)))
	c.awaitMetric("brokerkit_under_replicated_partitions 0")

	c.requireRefusals(ctx)
	c.acls("--remove", "--force", "--topic", "ord", "--resource-pattern-type", "prefixed")
	_, err = c.kcat("", kcatAs("SCRAM-SHA-256", "alice", "alice-secret", "-C", "-t", "orders", "-e")...)
	require.ErrorContains(t, err, "Topic authorization failed")

	configs, err := admin.DescribeBrokerConfigs(ctx, 1)
	require.NoError(t, err)
	for _, config := range configs[0].Configs {
		require.NotContains(t, config.MaybeValue(), "secret")
	}
	for _, b := range c.brokers {
		require.NotContains(t, b.Output(), "secret")
	}
}

func (c *cluster) requireRefusals(ctx context.Context) {
	t := c.t
	require.ErrorIs(t, c.franz(scramAs("alice", "wrong-secret")).Ping(ctx), kerr.SaslAuthenticationFailed)
	require.Error(t, c.franz(kgo.RetryTimeout(time.Second)).Ping(ctx))

	_, err := c.kcat("", kcatAs("SCRAM-SHA-512", "alice", "wrong-secret", "-L", "-m", "2")...)
	require.ErrorContains(t, err, "Authentication failed")
	for _, protocol := range []string{"SSL", "PLAINTEXT"} {
		_, err = c.kcat("", "-X", "security.protocol="+protocol, "-L", "-m", "1")
		require.ErrorContains(t, err, "Failed to acquire metadata")
	}

	_, err = c.java("alice", "wrong-secret", "", kafka.TopicCommand, "--list")
	require.ErrorContains(t, err, "Authentication failed")
	_, err = c.java("", "", "", kafka.TopicCommand, "--list")
	require.ErrorContains(t, err, "Error while executing topic command")
}
