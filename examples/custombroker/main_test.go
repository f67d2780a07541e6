package main

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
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
	"github.com/brokerkit/brokerkit/wiring"
)

// The steps share one cluster, since starting the processes is most of the cost.
func TestThreeProcesses(t *testing.T) {
	s := startService(t)
	t.Run("bad requests are not worth retrying", s.testBadRequests)
	t.Run("two members share the partitions", s.testTwoMembers)
	t.Run("a process without the secret stays out", s.testWrongSecret)
	t.Run("an event sent again to the next leader is stored once", s.testSentAgain)
	t.Run("killing each in turn loses no event and no offset", s.testKillingEach)
	t.Run("an interrupted leader hands over", s.testInterrupt)
}

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &value), text)
	return value
}

// awaitSync returns the partitions of the topic "orders", once each is on three replicas.
func (s *service) awaitSync(t *testing.T) []brokerkit.PartitionState {
	for ; ; time.Sleep(20 * time.Millisecond) {
		partitions := parse[controller.Topic](t, s.call(t, "PUT", "/topics/orders", "")).Partitions
		if !slices.ContainsFunc(partitions, func(p brokerkit.PartitionState) bool { return len(p.ISR) < 3 }) {
			return partitions
		}
	}
}

// publishUntil sends events that hold their own offsets, and offers the number acknowledged
// to whoever waits. It returns how many there were.
func (s *service) publishUntil(t *testing.T, stop <-chan struct{}, producer string, acknowledged chan<- int) (n int) {
	for {
		status, answer := s.try("POST", fmt.Sprintf("/topics/orders/0?producer=%s&sequence=%d", producer, n), fmt.Sprint("order ", n))
		if !assert.Equal(t, fmt.Sprint("200 ", n), fmt.Sprint(status, " ", answer)) {
			return n
		}
		n++
		select {
		case acknowledged <- n:
		case <-stop:
			return n
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Each of the partition's leader, the group's coordinator and the controller is one of the three.
func (s *service) testKillingEach(t *testing.T) {
	producer := s.call(t, "POST", "/producers", "")
	member := parse[wiring.Assignment](t, s.call(t, "POST", "/groups/billing/join", `{"Topics": ["orders"]}`))
	stop, acknowledged, total := make(chan struct{}), make(chan int), 0
	var publishing sync.WaitGroup
	publishing.Go(func() {
		defer close(acknowledged)
		total = s.publishUntil(t, stop, producer, acknowledged)
	})
	finish := sync.OnceFunc(func() { close(stop); publishing.Wait() })
	defer finish()
	progress := func() (n int) {
		for range 5 {
			n = <-acknowledged
		}
		require.NotZero(t, n, "publishing has stopped")
		return n
	}

	for _, victim := range []brokerkit.BrokerID{1, 2, 3} {
		s.awaitSync(t)
		offset := progress()
		commit := fmt.Sprintf(`{"MemberID": %q, "Generation": %d, "Topic": "orders", "Offset": %d}`, member.MemberID, member.Generation, offset)
		s.call(t, "POST", "/groups/billing/offsets", commit)
		s.kill(victim)
		progress()
		require.JSONEq(t, fmt.Sprintf(`{"orders-0": %d}`, offset), s.call(t, "GET", "/groups/billing/offsets", ""), "without broker %d", victim)
		s.call(t, "POST", "/groups/billing/heartbeat", commit) // with no rebalance
		s.start(victim)
	}

	finish()
	events := strings.Split(s.call(t, "GET", "/topics/orders/0", ""), "\n")
	require.Len(t, events, total)
	for i, line := range events {
		require.Equal(t, event{int64(i), fmt.Sprint("order ", i)}, parse[event](t, line))
	}
}

func (s *service) testSentAgain(t *testing.T) {
	path := "/topics/orders/1?sequence=0&producer=" + s.call(t, "POST", "/producers", "")
	require.Equal(t, "0", s.call(t, "POST", path, "a bicycle"))
	following, err := s.send("GET", "/topics/orders/1?follow", "")
	require.NoError(t, err)
	defer following.Body.Close()
	require.Equal(t, "1", s.call(t, "POST", "/topics/orders/1", "a bell"))
	lines := bufio.NewScanner(following.Body)
	for _, want := range []event{{0, "a bicycle"}, {1, "a bell"}} {
		require.True(t, lines.Scan())
		require.Equal(t, want, parse[event](t, lines.Text()))
	}

	leader := s.awaitSync(t)[1].Leader
	s.kill(leader)
	require.False(t, lines.Scan())
	require.Error(t, lines.Err(), "a stream that breaks off must not look complete")
	require.Equal(t, "0", s.call(t, "POST", path, "a bicycle"))
	require.Equal(t, "2", s.call(t, "POST", "/topics/orders/1", "a lock"))
	require.Contains(t, s.call(t, "GET", "/topics/orders/1?from=1", ""), `{"Offset":1,"Value":"a bell"}`)
	s.start(leader)
}

func (s *service) testInterrupt(t *testing.T) {
	leader := s.awaitSync(t)[1].Leader
	require.NoError(t, s.stop(leader, os.Interrupt))
	s.call(t, "POST", "/topics/orders/1", "a pump")
}

func (s *service) testWrongSecret(t *testing.T) {
	output, err := s.command(4, "").CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), "CLUSTER_SECRET: wiring: a secret needs at least 32 random bytes")

	stranger := s.command(4, rand.Text()+rand.Text())
	logged, err := stranger.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, stranger.Start())
	line, err := bufio.NewReader(logged).ReadString('\n')
	require.NoError(t, err)
	require.Contains(t, line, "certificate signed by unknown authority")
	_ = stranger.Process.Kill()
	require.Error(t, stranger.Wait())
}

func (s *service) testTwoMembers(t *testing.T) {
	first := parse[wiring.Assignment](t, s.call(t, "POST", "/groups/packing/join", `{"Topics": ["orders"]}`))
	require.Equal(t, []int32{0, 1}, first.Partitions["orders"])
	second := make(chan string, 1)
	go func() {
		_, answer := s.try("POST", "/groups/packing/join", `{"Topics": ["orders"]}`)
		second <- answer
	}()
	who := fmt.Sprintf(`{"MemberID": %q, "Generation": %d}`, first.MemberID, first.Generation)
	require.Eventually(t, func() bool {
		status, _ := s.try("POST", "/groups/packing/heartbeat", who)
		return status == http.StatusConflict
	}, time.Minute, 10*time.Millisecond)
	first = parse[wiring.Assignment](t, s.call(t, "POST", "/groups/packing/join", fmt.Sprintf(`{"ID": %q, "Topics": ["orders"]}`, first.MemberID)))
	mine, theirs := first.Partitions["orders"], parse[wiring.Assignment](t, <-second).Partitions["orders"]
	require.Len(t, mine, 1)
	require.ElementsMatch(t, []int32{0, 1}, append(mine, theirs...))
}

func (s *service) testBadRequests(t *testing.T) {
	for request, want := range map[string]int{
		"POST /topics/missing/0":            http.StatusNotFound,
		"POST /topics/orders/2":             http.StatusNotFound,
		"POST /topics/orders/-1":            http.StatusBadRequest,
		"POST /topics/__consumer_offsets/0": http.StatusBadRequest,
		"PUT /topics/__consumer_offsets":    http.StatusBadRequest,
		"PUT /topics/a*b":                   http.StatusBadRequest,
		"GET /topics/orders/0?from=7":       http.StatusRequestedRangeNotSatisfiable,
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
	require.NotRegexp(t, `brokerkit/broker\n|broker/internal/server`, string(linked))
}
