// Package zookeeper runs Debian's ZooKeeper on loopback.
package zookeeper

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/brokerkit/brokerkit/test/internal/proc"
)

const (
	loopback = "127.0.0.1"

	jar = "/usr/share/java/zookeeper.jar"
	cli = "/usr/share/zookeeper/bin/zkCli.sh"
	// nettyJars are needed for TLS, and Debian's jar does not name them.
	nettyJars = ":/usr/share/java/netty-codec.jar:/usr/share/java/netty-resolver.jar"
)

// lightJVM trades peak speed for a quick start and a small footprint.
var lightJVM = []string{"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true"}

// A Server is one ZooKeeper server, and its latest process. It has ZooKeeper's
// defaults, but grants sessions from 0.4 s to a minute to any number of clients.
type Server struct {
	// Addr is where clients connect.
	Addr string

	dir     string
	process *proc.Process
}

// Launch starts an ensemble of n servers and returns once all serve. The caller
// closes each.
func Launch(n int) ([]*Server, error) { return launch(n, loopback, "") }

// LaunchAt starts one server for clients that reach it at host, an address in a network
// namespace that the test has made.
func LaunchAt(host string) (*Server, error) {
	servers, err := launch(1, host, "")
	if err != nil {
		return nil, err
	}
	return servers[0], nil
}

// LaunchTLS starts one server that also listens at secure, with mutual TLS. The identity
// and the authority are PEM files.
func LaunchTLS(secure, identity, authority string) (*Server, error) {
	servers, err := launch(1, loopback, fmt.Sprintf(`secureClientPortAddress=127.0.0.1
secureClientPort=%s
serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory
ssl.keyStore.location=%s
ssl.trustStore.location=%s
`, port(secure), identity, authority))
	if err != nil {
		return nil, err
	}
	return servers[0], nil
}

func launch(n int, host, settings string) (servers []*Server, err error) {
	if _, err := os.Stat(jar); err != nil {
		return nil, fmt.Errorf("a peer is missing; run test/run --install: %w", err)
	}
	for id := 1; id <= n && n > 1; id++ {
		quorum, quorumErr := proc.FreeAddr()
		election, electionErr := proc.FreeAddr()
		if err := errors.Join(quorumErr, electionErr); err != nil {
			return nil, err
		}
		settings += fmt.Sprintf("server.%d=%s:%s\n", id, quorum, port(election))
	}
	for id := 1; id <= n && err == nil; id++ {
		servers = append(servers, &Server{})
		if err = servers[id-1].configure(id, host, settings); err == nil {
			err = servers[id-1].spawn()
		}
	}
	for _, s := range servers {
		if err == nil {
			err = s.process.Await(s.serving)
		}
	}
	if err != nil {
		for _, s := range servers {
			s.Close()
		}
		return nil, err
	}
	return servers, nil
}

func port(addr string) string { return addr[strings.LastIndexByte(addr, ':')+1:] }

func (s *Server) configure(id int, host, settings string) (err error) {
	if s.Addr, err = proc.FreeAddr(); err != nil {
		return err
	}
	s.Addr = net.JoinHostPort(host, port(s.Addr))
	if s.dir, err = os.MkdirTemp("", "zookeeper"); err != nil {
		return err
	}
	config := fmt.Sprintf(`dataDir=%s
clientPortAddress=%s
clientPort=%s
tickTime=200
initLimit=100
syncLimit=50
maxSessionTimeout=60000
maxClientCnxns=0
admin.enableServer=false
%s`, s.dir, host, port(s.Addr), settings)
	return errors.Join(
		os.WriteFile(filepath.Join(s.dir, "myid"), fmt.Append(nil, id), 0o600),
		os.WriteFile(filepath.Join(s.dir, "zoo.cfg"), []byte(config), 0o600))
}

func (s *Server) spawn() (err error) {
	cmd := exec.Command("java", lightJVM...)
	cmd.Args = append(cmd.Args, "-Dzookeeper.preAllocSize=4096", "-cp", jar+nettyJars,
		"org.apache.zookeeper.server.quorum.QuorumPeerMain", filepath.Join(s.dir, "zoo.cfg"))
	s.process, err = proc.Start(cmd)
	return err
}

func (s *Server) serving() error {
	conn, err := net.Dial("tcp", s.Addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
	_, _ = io.WriteString(conn, "srvr")
	if status, _ := io.ReadAll(conn); !strings.Contains(string(status), "Mode: ") {
		return fmt.Errorf("ZooKeeper says %q", status)
	}
	return nil
}

// Dir returns the directory of the server's data. Without it, the server starts empty.
func (s *Server) Dir() string { return filepath.Join(s.dir, "version-2") }

// Signal sends the server a signal.
func (s *Server) Signal(sig os.Signal) error { return s.process.Signal(sig) }

// Kill ends the server as kill -9 does.
func (s *Server) Kill() { s.process.Kill() }

// Restart starts a killed server on the same port and data, and returns once it serves.
func (s *Server) Restart() error {
	if err := s.spawn(); err != nil {
		return err
	}
	return s.process.Await(s.serving)
}

// Close kills the server and removes its data.
func (s *Server) Close() {
	if s.process != nil {
		s.Kill()
	}
	_ = os.RemoveAll(s.dir)
}

// CLI types commands into zkCli.sh, connected to server, which is HOST:PORT or
// HOST:PORT/ROOT. It returns all that was printed.
func CLI(t testing.TB, server string, commands ...string) string {
	t.Helper()
	cmd := exec.Command(cli, "-server", server)
	cmd.Env = append(os.Environ(), "CLIENT_JVMFLAGS="+strings.Join(lightJVM, " "))
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\nquit\n")
	p := proc.Background(t, cmd)
	if err := p.Wait(); err != nil {
		t.Fatal(err)
	}
	return p.Output()
}
