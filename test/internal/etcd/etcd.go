// Package etcd runs Debian's etcd on loopback.
package etcd

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit/test/internal/proc"
)

// A Server is one etcd server with etcd's defaults, and its latest process.
type Server struct {
	// Addr is where clients connect.
	Addr string

	peer    string
	dir     string
	args    []string
	process *proc.Process
}

// Launch starts a cluster of n servers and returns once all serve. The caller
// closes each.
func Launch(n int) ([]*Server, error) { return launch(n) }

// LaunchAt starts one server for clients that reach it at host, an address in a network
// namespace that the test has made. It grants leases from one second.
func LaunchAt(host string) (*Server, error) {
	servers, err := launch(1, func(s *Server) {
		s.Addr = host + s.Addr[strings.LastIndexByte(s.Addr, ':'):]
		for _, flag := range []string{"--listen-client-urls", "--advertise-client-urls"} {
			s.args[slices.Index(s.args, flag)+1] = "http://" + s.Addr
		}
		s.args = append(s.args, "--heartbeat-interval", "50", "--election-timeout", "500")
	})
	if err != nil {
		return nil, err
	}
	return servers[0], nil
}

// LaunchTLS starts one server that also listens at secure, with mutual TLS. The identity
// and the authority are PEM files.
func LaunchTLS(secure, identity, authority string) (*Server, error) {
	servers, err := launch(1, func(s *Server) {
		s.args[slices.Index(s.args, "--listen-client-urls")+1] += ",https://" + secure
		s.args = append(s.args, "--cert-file", identity, "--key-file", identity, "--trusted-ca-file", authority)
	})
	if err != nil {
		return nil, err
	}
	return servers[0], nil
}

func launch(n int, adjust ...func(*Server)) (servers []*Server, err error) {
	var members []string
	for i := 0; i < n && err == nil; i++ {
		servers = append(servers, &Server{})
		err = servers[i].configure()
		members = append(members, fmt.Sprintf("s%d=%s", i, servers[i].peer))
	}
	for i, s := range servers {
		s.args = []string{
			"--name", fmt.Sprint("s", i), "--data-dir", s.dir, "--initial-cluster", strings.Join(members, ","),
			"--listen-client-urls", "http://" + s.Addr, "--advertise-client-urls", "http://" + s.Addr,
			"--listen-peer-urls", s.peer, "--initial-advertise-peer-urls", s.peer,
		}
		for _, f := range adjust {
			f(s)
		}
		if err == nil {
			err = s.spawn()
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

func (s *Server) configure() error {
	var errs [3]error
	s.Addr, errs[0] = proc.FreeAddr()
	s.peer, errs[1] = proc.FreeAddr()
	s.dir, errs[2] = os.MkdirTemp("", "etcd")
	s.peer = "http://" + s.peer
	return errors.Join(errs[:]...)
}

func (s *Server) spawn() (err error) {
	s.process, err = proc.Start(exec.Command("etcd", s.args...))
	return err
}

func (s *Server) serving() error {
	client := http.Client{Timeout: 2 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get("http://" + s.Addr + "/health")
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if status, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusOK {
		return fmt.Errorf("etcd says %q", status)
	}
	return nil
}

// Dir returns the directory of the server's data. Without it, the server starts empty.
func (s *Server) Dir() string { return s.dir }

// Signal sends the server a signal.
func (s *Server) Signal(sig os.Signal) error { return s.process.Signal(sig) }

// Kill ends the server as kill -9 does.
func (s *Server) Kill() { s.process.Kill() }

// Restart starts a killed server on the same ports and data, and returns once it serves.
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
