package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/wiring"
)

var orders = brokerkit.TopicPartition{Topic: "orders"}

// service is three brokers, and a client that knows where they are.
type service struct {
	cluster
	t   *testing.T
	ctx context.Context

	mu      sync.Mutex
	brokers map[brokerkit.BrokerID]*broker
}

func startService(t *testing.T) *service {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	s := &service{
		cluster: cluster{dir: t.TempDir(), store: local.New(), network: new(wiring.Network), logger: slog.New(slog.DiscardHandler)},
		t:       t, ctx: ctx, brokers: map[brokerkit.BrokerID]*broker{},
	}
	for id := range brokerkit.BrokerID(3) {
		s.restart(id + 1)
	}
	s.call("PUT", "/topics/orders?partitions=2", "")
	return s
}

func (s *service) restart(id brokerkit.BrokerID) {
	b, err := s.start(s.ctx, id, "127.0.0.1:0")
	require.NoError(s.t, err)
	s.t.Cleanup(func() { assert.NoError(s.t, b.close()) })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.brokers[id] = b
}

// kill cuts a broker off from the others in the middle of whatever it does, and then closes it.
func (s *service) kill(id brokerkit.BrokerID) {
	s.mu.Lock()
	b := s.brokers[id]
	delete(s.brokers, id)
	s.mu.Unlock()
	require.NoError(s.t, b.closers[0]())
	require.NoError(s.t, b.close())
}

func (s *service) anyBroker() *broker {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.brokers {
		return b
	}
	return nil
}

func (s *service) send(method, path, body string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(s.ctx, method, "http://"+s.anyBroker().addr+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	return http.DefaultClient.Do(req)
}

// try asks until a broker answers with anything but 503, as a client of the service should.
func (s *service) try(method, path, body string) (status int, answer string) {
	for ; s.ctx.Err() == nil; time.Sleep(time.Millisecond) {
		resp, err := s.send(method, path, body)
		if err != nil {
			answer = err.Error()
			continue
		}
		text, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		if answer = strings.TrimSpace(string(text)); err == nil && resp.StatusCode != http.StatusServiceUnavailable {
			return resp.StatusCode, answer
		}
	}
	return 0, answer
}

func (s *service) call(method, path, body string) string {
	s.t.Helper()
	status, answer := s.try(method, path, body)
	require.Equal(s.t, http.StatusOK, status, "%s %s: %s", method, path, answer)
	return answer
}

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

// awaitSync waits until every broker sees every partition on three replicas.
func (s *service) awaitSync() (last *controller.Metadata) {
	for _, b := range s.brokers {
		var err error
		last, err = b.node.Await(s.ctx, func(m *controller.Metadata) bool {
			return len(m.Topics()) == 2 && !slices.ContainsFunc(m.Topics(), func(t *controller.Topic) bool {
				return slices.ContainsFunc(t.Partitions, func(p brokerkit.PartitionState) bool { return len(p.ISR) < 3 })
			})
		})
		require.NoError(s.t, err)
	}
	return last
}

// publishUntil sends events that hold their own offsets, and offers each acknowledged
// offset to whoever waits. It returns how many there were.
func (s *service) publishUntil(stop <-chan struct{}, producer string, acknowledged chan<- int) (n int) {
	for {
		status, answer := s.try("POST", fmt.Sprintf("/topics/orders/0?producer=%s&sequence=%d", producer, n), fmt.Sprint("order ", n))
		if !assert.Equal(s.t, fmt.Sprint("200 ", n), fmt.Sprint(status, " ", answer)) {
			return n
		}
		n++
		select {
		case acknowledged <- n:
		case <-stop:
			return n
		default:
		}
	}
}

func TestLosingALeaderLosesNoEventAndNoOffset(t *testing.T) {
	s := startService(t)
	producer := s.call("POST", "/producers", "")
	member := parse[wiring.Assignment](t, s.call("POST", "/groups/billing/join", `{"Topics": ["orders"]}`))
	stop, acknowledged, total := make(chan struct{}), make(chan int), 0
	var publishing sync.WaitGroup
	publishing.Go(func() {
		defer close(acknowledged)
		total = s.publishUntil(stop, producer, acknowledged)
	})
	finish := sync.OnceFunc(func() { close(stop); publishing.Wait() })
	defer finish()
	progress := func() (n int) {
		for range 10 {
			n = <-acknowledged
		}
		require.NotZero(t, n, "publishing has stopped")
		return n
	}

	for _, role := range []string{"leader", "coordinator", "controller", "leader"} {
		m := s.awaitSync()
		leader, err := m.Leader(orders)
		require.NoError(t, err)
		owner, err := s.anyBroker().groups.Find(s.ctx, "billing")
		require.NoError(t, err)
		victim := map[string]brokerkit.BrokerID{"leader": leader.ID, "coordinator": owner.ID, "controller": m.Controller}[role]

		offset := progress()
		commit := fmt.Sprintf(`{"MemberID": %q, "Generation": %d, "Topic": "orders", "Offset": %d}`, member.MemberID, member.Generation, offset)
		s.call("POST", "/groups/billing/offsets", commit)
		s.kill(victim)
		progress()
		require.JSONEq(t, fmt.Sprintf(`{"orders-0": %d}`, offset), s.call("GET", "/groups/billing/offsets", ""), "after losing the %s", role)
		s.call("POST", "/groups/billing/heartbeat", commit) // with no rebalance
		s.restart(victim)
	}

	finish()
	events := strings.Split(s.call("GET", "/topics/orders/0", ""), "\n")
	require.Len(t, events, total)
	for i, line := range events {
		require.Equal(t, event{int64(i), fmt.Sprint("order ", i)}, parse[event](t, line))
	}
}

func TestAnEventSentAgainToTheNextLeaderIsStoredOnce(t *testing.T) {
	s := startService(t)
	path := "/topics/orders/0?sequence=0&producer=" + s.call("POST", "/producers", "")
	require.Equal(t, "0", s.call("POST", path, "a bicycle"))
	following, err := s.send("GET", "/topics/orders/0?follow", "")
	require.NoError(t, err)
	defer following.Body.Close()
	require.Equal(t, "1", s.call("POST", "/topics/orders/0", "a bell"))
	lines := bufio.NewScanner(following.Body)
	for _, want := range []event{{0, "a bicycle"}, {1, "a bell"}} {
		require.True(t, lines.Scan())
		require.Equal(t, want, parse[event](t, lines.Text()))
	}

	leader, err := s.anyBroker().node.Metadata().Leader(orders)
	require.NoError(t, err)
	s.kill(leader.ID)
	require.False(t, lines.Scan())
	require.Error(t, lines.Err(), "a stream that breaks off must not look complete")
	require.Equal(t, "0", s.call("POST", path, "a bicycle"))
	require.Equal(t, event{1, "a bell"}, parse[event](t, s.call("GET", "/topics/orders/0?from=1", "")))
}

func TestTwoMembersShareThePartitions(t *testing.T) {
	s := startService(t)
	first := parse[wiring.Assignment](t, s.call("POST", "/groups/billing/join", `{"Topics": ["orders"]}`))
	require.Equal(t, []int32{0, 1}, first.Partitions["orders"])
	second := make(chan string, 1)
	go func() {
		_, answer := s.try("POST", "/groups/billing/join", `{"Topics": ["orders"]}`)
		second <- answer
	}()
	who := fmt.Sprintf(`{"MemberID": %q, "Generation": %d}`, first.MemberID, first.Generation)
	require.Eventually(t, func() bool {
		status, _ := s.try("POST", "/groups/billing/heartbeat", who)
		return status == http.StatusConflict
	}, time.Minute, time.Millisecond)
	first = parse[wiring.Assignment](t, s.call("POST", "/groups/billing/join", fmt.Sprintf(`{"ID": %q, "Topics": ["orders"]}`, first.MemberID)))
	mine, theirs := first.Partitions["orders"], parse[wiring.Assignment](t, <-second).Partitions["orders"]
	require.Len(t, mine, 1)
	require.ElementsMatch(t, []int32{0, 1}, append(mine, theirs...))
}

func TestBadRequestsAreNotWorthRetrying(t *testing.T) {
	s := startService(t)
	for request, want := range map[string]int{
		"POST /topics/missing/0":            http.StatusNotFound,
		"POST /topics/orders/2":             http.StatusNotFound,
		"POST /topics/orders/-1":            http.StatusBadRequest,
		"POST /topics/__consumer_offsets/0": http.StatusBadRequest,
		"PUT /topics/__consumer_offsets":    http.StatusBadRequest,
		"PUT /topics/a*b":                   http.StatusBadRequest,
		"GET /topics/orders/0?from=7":       http.StatusBadRequest,
		"POST /groups/billing/join":         http.StatusBadRequest,
	} {
		method, path, _ := strings.Cut(request, " ")
		status, answer := s.try(method, path, "")
		require.Equal(t, want, status, "%s: %s", request, answer)
	}
}

func TestItUsesOnlyTheExportedParts(t *testing.T) {
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Imports}}").Output()
	require.NoError(t, err)
	require.NotRegexp(t, "/internal/|franz-go", string(imports))
	linked, err := exec.CommandContext(t.Context(), "go", "list", "-deps").Output()
	require.NoError(t, err)
	require.NotRegexp(t, "brokerkit/broker|broker/internal/server", string(linked))
}
