package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

// TestMain makes the test binary the example itself, when a test starts it as a broker.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_AS_BROKER") == "" {
		os.Exit(m.Run())
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // ends if the test dies
		os.Exit(1)
	}()
	main()
}

// service is three processes, and a client that knows where they are.
type service struct {
	t                   *testing.T
	ctx                 context.Context
	dir, voters, secret string
	processes           map[brokerkit.BrokerID]*exec.Cmd

	mu   sync.Mutex
	urls map[brokerkit.BrokerID]string
}

func startService(t *testing.T) *service {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	s := &service{
		t: t, ctx: ctx, dir: t.TempDir(), voters: freeVoters(t), secret: rand.Text() + rand.Text(),
		processes: map[brokerkit.BrokerID]*exec.Cmd{}, urls: map[brokerkit.BrokerID]string{},
	}
	s.start(1, 2, 3)
	require.Eventually(t, func() bool { // it is refused until all three have registered
		status, _ := s.try("PUT", "/topics/orders?partitions=2", "")
		return status == http.StatusOK
	}, time.Minute, 10*time.Millisecond)
	return s
}

// freeVoters picks ports below those that the system hands out, so that they stay free across a restart.
func freeVoters(t *testing.T) string {
	var voters []string
	for port := 20000 + os.Getpid()%1000*10; len(voters) < 3; port++ {
		require.Less(t, port, 32000, "no port is free")
		if listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			voters = append(voters, fmt.Sprint(len(voters)+1, "@", listener.Addr()))
			require.NoError(t, listener.Close())
		}
	}
	return strings.Join(voters, ",")
}

func (s *service) command(id brokerkit.BrokerID, secret string) *exec.Cmd {
	cmd := exec.CommandContext(s.ctx, os.Args[0], "-id", fmt.Sprint(id), "-port", "0", "-dir", s.dir, "-voters", s.voters)
	cmd.Env = append(os.Environ(), "RUN_AS_BROKER=1", "CLUSTER_SECRET="+secret)
	_, err := cmd.StdinPipe()
	require.NoError(s.t, err)
	return cmd
}

// start starts brokers together, and returns once each has said where it serves.
func (s *service) start(ids ...brokerkit.BrokerID) {
	outputs := map[brokerkit.BrokerID]io.Reader{}
	for _, id := range ids {
		cmd := s.command(id, s.secret)
		cmd.Stderr = s.t.Output()
		var err error
		outputs[id], err = cmd.StdoutPipe()
		require.NoError(s.t, err)
		require.NoError(s.t, cmd.Start())
		s.t.Cleanup(func() { _ = cmd.Wait() }) // the end of the context kills it
		s.processes[id] = cmd
	}
	for id, output := range outputs {
		line, err := bufio.NewReader(output).ReadString('\n')
		require.NoError(s.t, err)
		_, url, _ := strings.Cut(strings.TrimSpace(line), " is at ")
		s.mu.Lock()
		s.urls[id] = url
		s.mu.Unlock()
	}
}

// stop signals a broker, and returns how it exited.
func (s *service) stop(id brokerkit.BrokerID, signal os.Signal) error {
	require.NoError(s.t, s.processes[id].Process.Signal(signal))
	s.mu.Lock()
	delete(s.urls, id)
	s.mu.Unlock()
	return s.processes[id].Wait()
}

func (s *service) kill(id brokerkit.BrokerID) {
	require.Error(s.t, s.stop(id, os.Kill), "it exited by itself")
}

func (s *service) anyURL() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, url := range s.urls {
		return url
	}
	return ""
}

func (s *service) send(method, path, body string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(s.ctx, method, s.anyURL()+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	return http.DefaultClient.Do(req)
}

// try asks until a broker answers with anything but 503 or 504, as a client of the service should.
func (s *service) try(method, path, body string) (status int, answer string) {
	for ; s.ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		resp, err := s.send(method, path, body)
		if err != nil {
			answer = err.Error()
			continue
		}
		text, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		answer = strings.TrimSpace(string(text))
		if err == nil && resp.StatusCode != http.StatusServiceUnavailable && resp.StatusCode != http.StatusGatewayTimeout {
			return resp.StatusCode, answer
		}
	}
	return 0, answer
}

func (s *service) call(t *testing.T, method, path, body string) string {
	t.Helper()
	status, answer := s.try(method, path, body)
	require.Equal(t, http.StatusOK, status, "%s %s: %s", method, path, answer)
	return answer
}
