// Package serve runs brokerkit as a program, so that a test can kill it.
//
//	b := serve.Start(t, serve.Config{})
//	produce(b.Addr)
//	b.Kill()
//	b.Restart()
package serve

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/brokerkit/brokerkit/test/internal/peer"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

const module = "github.com/brokerkit/brokerkit"

// Config holds the flags of brokerkit serve. The zero value is a lone broker.
type Config struct {
	Program  string            // empty selects [Binary]
	Dir      string            // empty selects a temporary directory
	Listen   string            // empty selects a free loopback port
	ID       int               // zero leaves --id out; for id 0, use Args
	Store    string            // empty leaves --store out
	Settings map[string]string // one --set each
	Args     []string          // anything else
}

// A Broker is one brokerkit serve command line, and its latest process. Its
// methods fail the test that started it.
type Broker struct {
	Addr string
	Dir  string
	// Program is the path of what the next restart runs.
	Program string

	t       testing.TB
	args    []string
	process *proc.Process
}

// Start runs a broker for the length of the test and returns once it serves.
// If the test fails, the broker's output is logged.
func Start(t testing.TB, cfg Config) *Broker {
	t.Helper()
	b := Spawn(t, cfg)
	b.AwaitReady()
	return b
}

// Spawn is [Start] without the wait, for a broker that needs others to be ready.
func Spawn(t testing.TB, cfg Config) *Broker {
	t.Helper()
	if cfg.Dir == "" {
		cfg.Dir = t.TempDir()
	}
	if cfg.Program == "" {
		cfg.Program = Binary(t)
	}
	b := &Broker{Program: cfg.Program, t: t}
	b.check(cfg.choosePort())
	b.Addr, b.Dir, b.args = cfg.Listen, cfg.Dir, cfg.CommandLine()
	b.Respawn()
	return b
}

// Launch is [Start] for TestMain, where cfg.Dir must be set. The caller kills
// the process.
func Launch(cfg Config) (addr string, p *proc.Process, err error) {
	if err := cfg.choosePort(); err != nil {
		return "", nil, err
	}
	if cfg.Program == "" {
		if cfg.Program, err = build(); err != nil {
			return "", nil, err
		}
	}
	if p, err = proc.Start(exec.Command(cfg.Program, cfg.CommandLine()...)); err != nil {
		return "", nil, err
	}
	if err := p.Await(func() error { return wire.Ping(cfg.Listen) }); err != nil {
		p.Kill()
		return "", nil, err
	}
	return cfg.Listen, p, nil
}

func (cfg *Config) choosePort() (err error) {
	if cfg.Listen == "" {
		cfg.Listen, err = proc.FreeAddr()
	}
	return err
}

// CommandLine returns the arguments of the program.
func (cfg *Config) CommandLine() []string {
	args := []string{"serve", "--dir", cfg.Dir, "--listen", cfg.Listen}
	if cfg.ID != 0 {
		args = append(args, "--id", strconv.Itoa(cfg.ID))
	}
	if cfg.Store != "" {
		args = append(args, "--store", cfg.Store)
	}
	for _, key := range slices.Sorted(maps.Keys(cfg.Settings)) {
		args = append(args, "--set", key+"="+cfg.Settings[key])
	}
	return append(args, cfg.Args...)
}

// AwaitReady waits until the broker answers Metadata.
func (b *Broker) AwaitReady() {
	b.t.Helper()
	b.check(b.process.Await(func() error { return wire.Ping(b.Addr) }))
}

// Kill ends the broker as kill -9 does.
func (b *Broker) Kill() { b.process.Kill() }

// Stop sends SIGTERM and requires the broker to exit with status zero.
func (b *Broker) Stop() {
	b.t.Helper()
	b.check(b.process.Terminate())
}

// Restart starts a stopped or killed broker on the same port and directory, and
// returns once it serves.
func (b *Broker) Restart() {
	b.t.Helper()
	b.Respawn()
	b.AwaitReady()
}

// Respawn is [Broker.Restart] without the wait.
func (b *Broker) Respawn() {
	b.t.Helper()
	b.process = proc.Background(b.t, exec.Command(b.Program, b.args...))
}

// Process returns the latest process, for its output, its id or a signal.
func (b *Broker) Process() *proc.Process { return b.process }

// PartitionDir returns the directory of one partition.
func (b *Broker) PartitionDir(topic string, partition int32) string {
	return filepath.Join(b.Dir, fmt.Sprintf("%s-%d", topic, partition))
}

func (b *Broker) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

// Binary returns the path of cmd/brokerkit, which it builds on the first call.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// FaultsBinary is [Binary] with the build tag "faults", by which a test can call the broker's tables.
func FaultsBinary(t testing.TB) string {
	t.Helper()
	path, err := buildWith("faults")
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var build = sync.OnceValues(func() (string, error) { return buildWith("") })

// buildWith keeps one binary in the cache for each checkout and build tag.
func buildWith(tag string) (string, error) {
	root, err := checkout()
	if err != nil {
		return "", err
	}
	path := filepath.Join(peer.Cache(), "bin", fmt.Sprintf("%.6x", sha256.Sum256([]byte(root+tag))), "brokerkit")
	return path, compile(root, path, tag)
}

// checkout returns the root of the repository.
func checkout() (string, error) {
	root, err := proc.Run(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", module))
	return strings.TrimSpace(root), err
}

// compile builds the program from the source at root. It replaces path by a rename, since
// another test binary may be running it.
func compile(root, path, tag string) error {
	fresh := fmt.Sprintf("%s.%d", path, os.Getpid())
	cmd := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-tags="+tag, "-o", fresh, "./cmd/brokerkit")
	cmd.Dir = root
	if _, err := proc.Run(cmd); err != nil {
		return err
	}
	return os.Rename(fresh, path)
}
