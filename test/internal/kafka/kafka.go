// Package kafka runs Apache Kafka, its tools, and Java programs that use its
// classes. test/run downloads the release that pom.xml names; without it every
// call here fails.
//
//	k := kafka.Start(t, kafka.Config{Settings: kafka.Eager()})
//	out := kafka.Run(t, kafka.TopicCommand, "--bootstrap-server", k.Addr, "--list")
//	out = kafka.Run(t, "testdata/Assign.java", "groups.json")
package kafka

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

const (
	// NodeID is the id of the one node, which is both broker and controller.
	NodeID = 1
	// ClusterID is the id of every cluster that this package formats.
	ClusterID = "YnJva2Vya2l0LXRlc3RzIQ"

	exitOnSIGTERM = 128 + 15
)

// Config describes a broker. The zero value is a light, single-node Kafka.
type Config struct {
	// Settings are broker settings, laid over those that one node needs.
	Settings map[string]string
	// Listeners holds further ones, each as NAME://HOST:PORT.
	Listeners []string
	// Properties are given to the JVM, each as NAME=VALUE.
	Properties []string
	// JVM replaces the flags that make the JVM light, for a benchmark say.
	JVM []string
}

// Eager returns settings that make Kafka checkpoint, compact and delete within a
// fraction of a second rather than minutes.
func Eager() map[string]string {
	return map[string]string{
		"log.cleaner.backoff.ms":                        "100",
		"log.flush.offset.checkpoint.interval.ms":       "200",
		"log.flush.start.offset.checkpoint.interval.ms": "200",
		"log.initial.task.delay.ms":                     "0",
		"log.retention.check.interval.ms":               "200",
		"log.segment.delete.delay.ms":                   "0",
		"replica.high.watermark.checkpoint.interval.ms": "200",
	}
}

// A Broker is a Kafka node that listens on loopback only.
type Broker struct {
	Addr   string // for clients
	LogDir string // holds a TOPIC-N directory for each partition

	properties string
	jvm        []string
	process    *proc.Process
}

// Start runs Kafka for the length of the test and returns once it serves.
func Start(t testing.TB, cfg Config) *Broker {
	t.Helper()
	b, err := Launch(t.TempDir(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		b.Kill()
		if t.Failed() {
			t.Log(b.process.Report())
		}
	})
	return b
}

// Launch is [Start] for TestMain. Kafka keeps its files in dir, and the caller
// ends it with [Broker.Kill].
func Launch(dir string, cfg Config) (*Broker, error) {
	addr, err := proc.FreeAddr()
	if err != nil {
		return nil, err
	}
	controller, err := proc.FreeAddr()
	if err != nil {
		return nil, err
	}
	b := &Broker{
		Addr:       addr,
		LogDir:     filepath.Join(dir, "logs"),
		properties: filepath.Join(dir, "server.properties"),
		jvm:        cfg.JVM,
	}
	if b.jvm == nil {
		b.jvm = lightJVM
	}
	for _, property := range cfg.Properties {
		b.jvm = append(slices.Clip(b.jvm), "-D"+property)
	}
	settings := b.settings(controller)
	settings["listeners"] = strings.Join(append([]string{settings["listeners"]}, cfg.Listeners...), ",")
	maps.Copy(settings, cfg.Settings)
	if err := Format(b.properties, settings, "--standalone"); err != nil {
		return nil, err
	}
	if err := b.run(); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *Broker) settings(controller string) map[string]string {
	return map[string]string{
		"node.id":                             strconv.Itoa(NodeID),
		"process.roles":                       "broker,controller",
		"listeners":                           "PLAINTEXT://" + b.Addr + ",CONTROLLER://" + controller,
		"controller.listener.names":           "CONTROLLER",
		"controller.quorum.bootstrap.servers": controller,
		"log.dirs":                            b.LogDir,

		"offsets.topic.replication.factor":         "1",
		"transaction.state.log.replication.factor": "1",
		"transaction.state.log.min.isr":            "1",
		"transaction.state.log.num.partitions":     "1",
		"group.initial.rebalance.delay.ms":         "0",

		"log.cleaner.dedupe.buffer.size": "4194304",
		"broker.heartbeat.interval.ms":   "500",
		// A starved JVM must not fence its only broker.
		"broker.session.timeout.ms":              "30000",
		"metadata.max.idle.interval.ms":          "0",
		"group.coordinator.append.linger.ms":     "0",
		"initial.broker.registration.timeout.ms": "180000",
	}
}

// Format writes settings to the file properties, and readies the log directory that they name.
// flags go to Kafka's storage tool.
func Format(properties string, settings map[string]string, flags ...string) error {
	var text strings.Builder
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		fmt.Fprintf(&text, "%s=%s\n", key, settings[key])
	}
	if err := os.WriteFile(properties, []byte(text.String()), 0o600); err != nil {
		return err
	}
	cmd, err := java(lightJVM, "kafka.tools.StorageTool", append([]string{"format", "-t", ClusterID, "-c", properties}, flags...)...)
	if err != nil {
		return err
	}
	_, err = proc.Run(cmd)
	return err
}

// Server returns the command that runs a formatted node in a JVM with the given flags.
func Server(jvm []string, properties string) (*exec.Cmd, error) {
	return java(jvm, "kafka.Kafka", properties)
}

func (b *Broker) run() error {
	cmd, err := Server(b.jvm, b.properties)
	if err != nil {
		return err
	}
	p, err := proc.Start(cmd)
	if err != nil {
		return err
	}
	b.process = p
	if err := p.Await(func() error { return wire.Ping(b.Addr) }); err != nil {
		p.Kill()
		return err
	}
	return nil
}

// PartitionDir returns the directory of one partition.
func (b *Broker) PartitionDir(topic string, partition int32) string {
	return filepath.Join(b.LogDir, fmt.Sprintf("%s-%d", topic, partition))
}

// Output returns the warnings and errors that Kafka has logged since it started.
func (b *Broker) Output() string { return b.process.Output() }

// Kill ends Kafka as kill -9 does, leaving its active indexes untrimmed.
func (b *Broker) Kill() { b.process.Kill() }

// Stop shuts Kafka down cleanly, which flushes its logs and trims its indexes.
func (b *Broker) Stop(t testing.TB) {
	t.Helper()
	if err := Terminate(b.process); err != nil {
		t.Fatal(err)
	}
}

// Terminate is [proc.Process.Terminate] for a JVM, whose status after a clean shutdown is not zero.
func Terminate(p *proc.Process) error {
	err := p.Terminate()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == exitOnSIGTERM {
		return nil
	}
	return err
}

// Restart starts a stopped or killed Kafka on the same ports and files.
func (b *Broker) Restart(t testing.TB) {
	t.Helper()
	if err := b.run(); err != nil {
		t.Fatal(err)
	}
}
