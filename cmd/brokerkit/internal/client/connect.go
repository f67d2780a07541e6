// Package client has the commands that talk to a running cluster. They speak only Kafka's protocol,
// through franz-go.
//
// Each command has a [connection], which holds the flags that say how to reach the cluster. The command
// checks its own arguments and then calls [connection.run]. That opens a [session], runs the command's
// work, and gives any error its exit code.
package client

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

const (
	brokersVariable  = "BROKERKIT_BROKERS"
	passwordVariable = "BROKERKIT_PASSWORD"
	// connectTimeout bounds the first exchange with each seed, whatever --timeout allows.
	connectTimeout = 5 * time.Second
)

// Commands returns topics, groups, transactions, produce, consume, reassign, elect, restore, import and users.
func Commands() (all []*cobra.Command) {
	for _, build := range []func(*connection) *cobra.Command{newStatus, newTopics, newGroups, newTransactions, newProduce, newConsume, newBrokers, newRebalance, newReassign, newElect, newRestore, newImport, newUsers, newQuotas} {
		c := &connection{}
		cmd := build(c)
		c.addFlags(cmd)
		cli.AddJSONFlag(cmd)
		all = append(all, cmd)
	}
	return all
}

// connection holds the flags that say how to reach a cluster.
type connection struct {
	brokers                       string
	timeout                       time.Duration
	tls                           bool
	ca, cert, key, serverName     string
	mechanism, user, passwordFile string
	tokenFile                     string

	// isSource is set for the cluster that an import reads.
	isSource bool

	dials dialTracker
}

func (c *connection) addFlags(cmd *cobra.Command) {
	flags := cmd.PersistentFlags()
	flags.StringVarP(&c.brokers, "brokers", "b", "", "`HOST:PORT[,...]` of any of the brokers (default $"+brokersVariable+", or 127.0.0.1:9092)")
	flags.DurationVar(&c.timeout, "timeout", 30*time.Second, "how long to wait for the cluster")
	c.addLoginFlags(cmd, "")
	cmd.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "bootstrap-server" { // as Kafka's tools call it
			name = "brokers"
		}
		return pflag.NormalizedName(name)
	})
}

// addLoginFlags adds those for TLS and SASL, with a prefix to each name.
func (c *connection) addLoginFlags(cmd *cobra.Command, prefix string) {
	flags := cmd.PersistentFlags()
	flags.BoolVar(&c.tls, prefix+"tls", false, "connect with TLS; each --"+prefix+"tls-* flag implies it")
	flags.StringVar(&c.ca, prefix+"tls-ca", "", "trust the authorities in this PEM `FILE`, and not the system's")
	flags.StringVar(&c.cert, prefix+"tls-cert", "", "present the certificate in this PEM `FILE`")
	flags.StringVar(&c.key, prefix+"tls-key", "", "the PEM `FILE` with that certificate's key, if it is apart")
	flags.StringVar(&c.serverName, prefix+"tls-server-name", "", "the `NAME` to expect in brokers' certificates")
	flags.StringVar(&c.user, prefix+"user", "", "log in with SASL as `NAME`")
	flags.StringVar(&c.mechanism, prefix+"sasl", "", "the `MECHANISM`: PLAIN, SCRAM-SHA-256 (the default) or SCRAM-SHA-512")
	flags.StringVar(&c.passwordFile, prefix+"password-file", "", "read the password from `FILE`, and not from $"+c.passwordVariable())
	flags.StringVar(&c.tokenFile, prefix+"token-file", "", "log in with OAUTHBEARER, by the token that `FILE` has at each login")
	_ = cmd.RegisterFlagCompletionFunc(prefix+"sasl", cobra.FixedCompletions([]string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}, cobra.ShellCompDirectiveNoFileComp))
}

func (c *connection) seeds() (seeds []string, err error) {
	for seed := range strings.SplitSeq(cmp.Or(c.brokers, os.Getenv(brokersVariable), "127.0.0.1:9092"), ",") {
		seed = strings.TrimSpace(seed)
		_, port, _ := net.SplitHostPort(seed)
		if _, err := strconv.ParseUint(port, 10, 16); err != nil {
			return nil, fmt.Errorf("the broker %q is not HOST:PORT", seed)
		}
		seeds = append(seeds, seed)
	}
	return seeds, nil
}

func (c *connection) options() ([]kgo.Opt, error) {
	if c.timeout <= 0 {
		return nil, fmt.Errorf("--timeout is %v, and must be above zero", c.timeout)
	}
	opts := []kgo.Opt{
		kgo.ClientID("brokerkit-cli"), kgo.DialTimeout(connectTimeout), kgo.RetryTimeout(c.timeout), kgo.WithHooks(&c.dials),
		kgo.MetadataMinAge(10 * time.Millisecond), // which is also how long kadm caches it
		kgo.RetryBackoffFn(func(tries int) time.Duration { return time.Duration(min(tries, 5)) * 50 * time.Millisecond }),
	}
	if c.usesTLS() {
		cfg, err := c.tlsConfig()
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.DialTLSConfig(cfg))
	}
	if c.user+c.mechanism+c.passwordFile+c.tokenFile != "" {
		mechanism, err := c.sasl()
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.SASL(mechanism))
	}
	return opts, nil
}

func (c *connection) usesTLS() bool { return c.tls || c.ca+c.cert+c.key+c.serverName != "" }

func (c *connection) tlsConfig() (*tls.Config, error) {
	cfg := &tls.Config{ServerName: c.serverName}
	if c.ca != "" {
		authorities, err := readPEM(c.ca)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("--tls-ca: %s holds no PEM certificate", c.ca)
		}
	}
	if c.cert == "" {
		if c.key != "" {
			return nil, fmt.Errorf("--tls-key needs --tls-cert")
		}
		return cfg, nil
	}
	cert, err := readPEM(c.cert)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert: %w", err)
	}
	key, err := readPEM(cmp.Or(c.key, c.cert))
	if err != nil {
		return nil, fmt.Errorf("--tls-key: %w", err)
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	// Present the certificate even if the broker asks for other authorities, so that the broker's error
	// says what is wrong with it.
	cfg.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	return cfg, nil
}

func readPEM(path string) ([]byte, error) {
	text, err := readFile(path)
	if _, unreadable := errors.AsType[*fs.PathError](err); err != nil && !unreadable {
		return nil, fmt.Errorf("%s is not PEM text: export a JKS or PKCS12 store with keytool -list -rfc, or openssl pkcs12 -nodes", path)
	}
	return text, err
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := cli.ReadText(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}
