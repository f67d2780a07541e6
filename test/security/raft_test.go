package security

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/internal/testing/testcert"
	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

func contents(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func awaitLine(t *testing.T, p *proc.Process, line string) {
	require.NoError(t, p.Await(func() error {
		if !strings.Contains(p.Output(), line) {
			return fmt.Errorf("it has not logged %q", line)
		}
		return nil
	}))
}

// requireAllInSync produces a record that needs all three brokers.
func requireAllInSync(t *testing.T, topic string, opts ...kgo.Opt) {
	ctx, cancel := context.WithTimeout(t.Context(), proc.Patience)
	defer cancel()
	client, err := kgo.NewClient(append(opts, kgo.DefaultProduceTopic(topic), kgo.MetadataMinAge(50*time.Millisecond))...)
	require.NoError(t, err)
	defer client.Close()
	require.Eventually(t, func() bool {
		brokers, err := kadm.NewClient(client).ListBrokers(ctx)
		return err == nil && len(brokers) == 3
	}, proc.Patience, 50*time.Millisecond)
	_, err = kadm.NewClient(client).CreateTopic(ctx, 1, 3, map[string]*string{"min.insync.replicas": new("3")}, topic)
	require.NoError(t, err)
	require.NoError(t, client.ProduceSync(ctx, kgo.StringRecord("a")).FirstErr())
}

func storeCommand(t *testing.T, env []string, args ...string) (string, error) {
	cmd := exec.Command(serve.Binary(t), append([]string{"store"}, args...)...)
	cmd.Env = append(cmd.Environ(), env...)
	return proc.Run(cmd)
}

func TestAClusterOfTheLastReleaseClosesRaftsPortOneVoterAtATime(t *testing.T) {
	const settings = `node.id=%d
log.dirs=%s
listeners=SASL_PLAINTEXT://%s
sasl.enabled.mechanisms=SCRAM-SHA-256
listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config=` + scramModule + `username="broker" password="%s" user_admin="admin-secret";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:admin
`
	var (
		url, addrs, files = backend.RaftURL(t, 3), []string{}, []string{}
		brokers           [3]*proc.Process
	)
	for i := range brokers {
		addrs = append(addrs, freeAddr(t))
		files = append(files, write(t, settings, i+1, t.TempDir(), addrs[i], "broker-secret"))
		brokers[i] = proc.Background(t, exec.Command(serve.LastRelease(t), "serve", files[i], "--store", url))
	}
	asAdmin := []kgo.Opt{kgo.SeedBrokers(addrs...), scramAs("admin", "admin-secret")}
	requireAllInSync(t, "first", asAdmin...)
	for round, url := range []string{url + "?trusted-network=true", url} {
		_, err := storeCommand(t, nil, "voters", url)
		require.NoError(t, err, "the port is still open")
		for i := range brokers {
			require.NoError(t, brokers[i].Terminate())
			brokers[i] = proc.Background(t, exec.Command(serve.Binary(t), "serve", files[i], "--store", url))
			awaitLine(t, brokers[i], "msg=serving")
			requireAllInSync(t, fmt.Sprintf("round%d-%d", round, i), asAdmin...)
		}
	}

	backup := filepath.Join(t.TempDir(), "backup.db")
	asSuperUser := write(t, "%s", strings.Replace(fmt.Sprintf(settings, 1, "d", addrs[0], "admin-secret"), `username="broker"`, `username="admin"`, 1))
	for why, args := range map[string][]string{
		"it needs a SASL login":     {"voters", "remove", url, "2"},
		"no voter lets this store":  {"copy", url, backup},
		"it refused the SASL login": {"format", url, "--config", write(t, settings, 1, "d", addrs[0], "wrong-secret")},
		"it has live brokers":       {"copy", url, backup, "--source-config", files[1]},
		`"User:admin" is not among`: {"voters", url, "--config", asSuperUser},
	} {
		_, err := storeCommand(t, nil, args...)
		require.ErrorContains(t, err, why)
	}
	for _, args := range [][]string{
		{"voters", url, "--config", files[0]}, {"format", "raise", url, "2", "--config", files[2]},
	} {
		_, err := storeCommand(t, nil, args...)
		require.NoError(t, err)
	}
	requireAllInSync(t, "last", asAdmin...)
}

// The variables are as in a compose file for Kafka's image. Each broker's certificate has only a
// common name.
func TestAClusterFromKafkasVariablesServesAndTakesNewCertificates(t *testing.T) {
	ca, url := testcert.New(t), backend.RaftURL(t, 3)
	issue := func() testcert.Identity {
		return ca.IssueWith(func(c *x509.Certificate) { c.Subject.CommonName, c.DNSNames, c.IPAddresses = "localhost", nil, nil })
	}
	keys := keyStore(t, "pkcs12", ca, issue(), storePassword)
	url = strings.ReplaceAll(url, "127.0.0.1", "localhost")
	shared := []string{
		"KAFKA_PROCESS_ROLES=broker,controller", "KAFKA_CONTROLLER_QUORUM_VOTERS=" + strings.TrimPrefix(url, "raft://"),
		"KAFKA_CONTROLLER_LISTENER_NAMES=CONTROLLER", "KAFKA_INTER_BROKER_LISTENER_NAME=SSL-INTERNAL",
		"KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=CONTROLLER:SASL_SSL,SSL-INTERNAL:SSL", "KAFKA_SSL_CLIENT_AUTH=required",
		"KAFKA_SSL_KEYSTORE_LOCATION=" + keys, "KAFKA_SSL_KEYSTORE_PASSWORD=" + storePassword, "KAFKA_SSL_TRUSTSTORE_LOCATION=" + trustStore(t, "jks", ca, ""),
		"KAFKA_SASL_MECHANISM_CONTROLLER_PROTOCOL=PLAIN", "KAFKA_LISTENER_NAME_CONTROLLER_SASL_ENABLED_MECHANISMS=PLAIN",
		"KAFKA_OPTS=-Djava.security.auth.login.config=" + write(t, `KafkaServer { %s username="voter" password="v-secret" user_voter="v-secret"; };`, plainModule),
		"KAFKA_LISTENERS=SSL-INTERNAL://:0",
	}
	var (
		addrs, metrics []string
		brokers        []*proc.Process
	)
	for i := range 3 {
		addrs, metrics = append(addrs, strings.Replace(freeAddr(t), "127.0.0.1", "localhost", 1)), append(metrics, freeAddr(t))
		cmd := exec.Command(serve.Binary(t), "serve", "--store", url, "--metrics", metrics[i])
		cmd.Env = append(append(cmd.Environ(), shared...), fmt.Sprint("KAFKA_NODE_ID=", i+1), "KAFKA_LOG_DIRS="+t.TempDir(), "KAFKA_LISTENERS=SSL-INTERNAL://"+addrs[i])
		brokers = append(brokers, proc.Background(t, cmd))
	}
	var shown atomic.Pointer[x509.Certificate]
	config := ca.Config("client")
	config.InsecureSkipVerify = true // Go would want an alternative name
	config.VerifyConnection = func(state tls.ConnectionState) error {
		shown.Store(state.PeerCertificates[0])
		return nil
	}
	requireAllInSync(t, "hidden-topic", kgo.SeedBrokers(addrs...), kgo.DialTLSConfig(config))
	body, err := get(metrics[0], "/metrics")
	require.NoError(t, err)
	require.Contains(t, body, "brokerkit_topic_bytes")
	require.NotContains(t, body, "hidden-topic")

	_, err = storeCommand(t, shared, "voters", url)
	require.NoError(t, err)
	_, err = storeCommand(t, nil, "voters", url, "--timeout", "1s")
	require.ErrorContains(t, err, "both sides or neither use TLS")

	renewed := issue()
	require.NoError(t, os.Rename(keyStore(t, "pkcs12", ca, renewed, storePassword), keys))
	require.NoError(t, brokers[0].Signal(syscall.SIGHUP))
	for _, b := range brokers {
		awaitLine(t, b, "reloaded certificates and users")
		require.NotContains(t, b.Output(), "secret")
	}
	requireAllInSync(t, "renewed", kgo.SeedBrokers(addrs...), kgo.DialTLSConfig(config))
	require.True(t, renewed.Leaf.Equal(shown.Load()))
}
