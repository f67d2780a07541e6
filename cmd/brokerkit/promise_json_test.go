package main

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/raft"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/wiring"
)

// A jsonRecorder runs commands with --json, and records the path and the type of each value that
// they print, as in "json brokerkit topics describe .[].partitions[].leader number".
type jsonRecorder struct {
	t *testing.T
	// flags are added to every command line.
	flags []string
	names []string
	ran   map[string]bool
}

// jsonOutputNames lists what every command prints under --json.
func jsonOutputNames(t *testing.T) []string {
	r := &jsonRecorder{t: t, ran: map[string]bool{}}
	r.run("", "version")
	r.run("", "serve --check --set num.partitions=2 --dir", t.TempDir())
	r.runLogCommands()
	r.runStoreCommands()
	r.runClientCommands()
	r.runTransactionCommands()
	r.runReassignCommands()
	r.runImportCommands()

	// These print through the same code as a command that was run.
	sameAsAnother := []string{"brokerkit store voters add", "brokerkit store voters remove"}
	eachCommand(newRoot(), func(cmd *cobra.Command) {
		if cmd.Runnable() && cmd.Flag("json") != nil && !slices.Contains(sameAsAnother, cmd.CommandPath()) {
			require.True(t, r.ran[cmd.CommandPath()], "run %s here, so that its JSON is recorded", cmd.CommandPath())
		}
	})
	return r.names
}

// run splits line at spaces, and adds the further arguments as they are.
func (r *jsonRecorder) run(stdin, line string, more ...string) {
	r.t.Helper()
	r.record(line, r.execute(stdin, line, more...).OK(r.t))
}

// runUntil repeats a command until it prints want, since each broker hears of a change in its own time.
func (r *jsonRecorder) runUntil(want, line string) {
	r.t.Helper()
	var result clitest.Result
	require.Eventually(r.t, func() bool {
		result = r.execute("", line)
		return result.Code == cli.OK && strings.Contains(result.Stdout, want)
	}, time.Minute, 20*time.Millisecond, line)
	r.record(line, result.Stdout)
}

func (r *jsonRecorder) execute(stdin, line string, more ...string) clitest.Result {
	return clitest.Run(r.t.Context(), newRoot(), stdin, slices.Concat(strings.Fields(line), more, r.flags, []string{"--json"})...)
}

func (r *jsonRecorder) record(line, output string) {
	cmd, _, err := newRoot().Find(strings.Fields(line))
	require.NoError(r.t, err)
	r.ran[cmd.CommandPath()] = true
	for decoder := json.NewDecoder(strings.NewReader(output)); decoder.More(); {
		var value any
		require.NoError(r.t, decoder.Decode(&value), output)
		r.recordValue("json "+cmd.CommandPath()+" .", value)
	}
}

// recordValue records nothing for null, which has no type.
func (r *jsonRecorder) recordValue(path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for key, field := range value {
			if strings.Contains(key, ".") { // a setting's name, which is data and not a field
				key = "*"
			}
			r.recordValue(strings.TrimSuffix(path, ".")+"."+key, field)
		}
	case []any:
		r.names = append(r.names, path+" array")
		for _, item := range value {
			r.recordValue(path+"[]", item)
		}
	case string:
		r.names = append(r.names, path+" string")
	case float64:
		r.names = append(r.names, path+" number")
	case bool:
		r.names = append(r.names, path+" boolean")
	}
}

func (r *jsonRecorder) runLogCommands() {
	dir := r.t.TempDir()
	l, err := log.Open(dir, log.Options{})
	require.NoError(r.t, err)
	_, err = l.Append(log.Record{Key: []byte("k"), Value: []byte("v")}, log.Record{Key: []byte{0xFF}, Value: []byte{0xFF}})
	require.NoError(r.t, err)
	require.NoError(r.t, l.Close())
	for _, line := range []string{"log dump", "log dump --batches", "log verify", "log repair"} {
		r.run("", line, dir)
	}
}

func (r *jsonRecorder) runStoreCommands() {
	t := r.t
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	voter := raft.Voter{ID: 1, Addr: listener.Addr().String()}
	url := fmt.Sprintf("raft://1@%s", voter.Addr)
	dir := t.TempDir()
	store, err := raft.Open(t.Context(), raft.Config{ID: 1, Dir: dir, Voters: []raft.Voter{voter}, Listener: listener})
	require.NoError(t, err)
	defer store.Close()
	b, err := broker.Start(t.Context(), broker.Config{ID: 1, Dir: dir, Listen: "127.0.0.1:0", Store: store})
	require.NoError(t, err)
	defer b.Close()
	require.NoError(t, b.Ready(t.Context()))

	r.run("", "store voters", url)
	r.run("", "store format", url)
	r.run("", "store format raise", url, fmt.Sprint(b.Controller().Metadata().Format))
	require.NoError(t, b.Close())
	require.NoError(t, store.Close())
	r.run("", "store recover --store", url, "--dir", dir)
}

func (r *jsonRecorder) runClientCommands() {
	c := startCluster(r.t, 1)
	r.flags = []string{"-b", c.Addrs()[0]}
	r.run("", "topics create orders")
	r.run("", "topics alter orders --set retention.ms=86400000")
	r.runUntil("orders", "topics list")
	r.runUntil("retention.ms", "topics describe orders")
	r.run(`{"key":"k","value":"v","headers":[{"key":"h","value":"v"}]}`+"\n"+`{"key_base64":"/w==","value_base64":"/w=="}`, "produce orders --format json")
	r.run("", "consume orders --group billing")
	c.WaitGroup("billing", 0)
	for _, line := range []string{"status", "groups list", "groups describe billing", "groups reset billing --to earliest", "groups delete billing"} {
		r.run("", line)
	}
	r.run("", "groups alter workers --set share.auto.offset.reset=earliest")
	r.run("", "groups settings")
	r.run("", "quotas alter --for-user alice --for-client app --set producer_byte_rate=1024")
	r.run("", "quotas alter --for-ip 127.0.0.9 --set connection_creation_rate=5")
	r.run("", "quotas list")
	r.run("secret", "users set alice")
	r.runUntil("alice", "users list")
	for _, line := range []string{"users delete alice", "elect", "restore status", "restore adopt --all", "restore confirm", "topics delete orders"} {
		r.run("", line)
	}
}

func (r *jsonRecorder) runTransactionCommands() {
	c := startCluster(r.t, 1)
	r.flags = []string{"-b", c.Addrs()[0]}
	for _, id := range []string{"aborted", "hanging"} {
		producer := c.Client(kgo.TransactionalID(id))
		require.NoError(r.t, producer.BeginTransaction())
		require.NoError(r.t, producer.ProduceSync(r.t.Context(), &kgo.Record{Topic: id}).FirstErr())
	}
	for _, line := range []string{"transactions list", "transactions describe", "transactions abort aborted"} {
		r.run("", line)
	}
	_, err := c.Broker(1).Controller().DeleteTopics(r.t.Context(), []controller.TopicRef{{Name: wiring.TransactionsTopic}})
	require.NoError(r.t, err)
	r.runUntil("first_offset", "transactions hanging --min-idle 0")
}

func (r *jsonRecorder) runReassignCommands() {
	c := startCluster(r.t, 2)
	r.flags = []string{"-b", c.Addrs()[0]}
	c.CreateTopic(broker.Topic{Name: "orders", Assignment: [][]brokerkit.BrokerID{{1}}})
	c.Seed("orders", broker.Record{})
	c.Hold(2) // so that the reassignment cannot finish
	r.run("", "reassign plan orders --onto 2")
	r.run(`{"partitions":[{"topic":"orders","partition":0,"replicas":[2]}]}`, "reassign execute - --no-wait")
	r.runUntil("adding", "reassign status")
	r.runUntil("adding", "topics describe orders")
	r.run("", "reassign cancel")
	r.run("", "reassign wait")
	r.run("", "brokers list")
	r.run("", "brokers retire 2 --cancel")
	r.run("", "rebalance --cancel")
}

// jsonFieldNames lists the JSON tags in the commands' source, and in package controller's types
// that they print. That covers the fields of input, and those that are printed only in rare cases.
func jsonFieldNames(t *testing.T) (names []string) {
	tag := regexp.MustCompile("`json:\"([^\"]+)\"`")
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		for _, match := range tag.FindAllStringSubmatch(string(source), -1) {
			names = append(names, "json field "+match[1])
		}
		return err
	}))
	for _, printed := range []reflect.Type{
		reflect.TypeFor[controller.RestoreStatus](), reflect.TypeFor[controller.UnassignedTopic](),
		reflect.TypeFor[controller.BrokerStatus](), reflect.TypeFor[controller.RebalancePlan](), reflect.TypeFor[controller.PlannedMove](),
		reflect.TypeFor[controller.PlannedBroker](), reflect.TypeFor[controller.BrokerLoad](),
	} {
		for _, field := range reflect.VisibleFields(printed) {
			names = append(names, "json field "+field.Tag.Get("json"))
		}
	}
	return names
}
