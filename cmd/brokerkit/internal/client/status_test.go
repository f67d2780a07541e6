package client_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
)

// checksOf returns the health that status reports, and then the name of each problem.
func checksOf(s shell) string {
	s.t.Helper()
	r := s.run("status --json --timeout 2s")
	status := clitest.Decode[struct {
		Health   string
		Findings []struct{ Severity, Check string }
	}](s.t, r.Stdout)
	require.Equal(s.t, status.Health != "healthy", r.Code == cli.Unhealthy, r.Stderr)
	checks := []string{status.Health}
	for _, f := range status.Findings {
		if f.Severity != "note" {
			checks = append(checks, f.Check)
		}
	}
	return strings.Join(checks, " ")
}

func TestStatusShowsAHealthyClusterAndItsLag(t *testing.T) {
	s, c := start(t, 3)
	c.Seed("orders", broker.Record{}, broker.Record{})
	s.ok("groups reset billing orders --to earliest")
	out := s.ok("status")
	require.Contains(t, out, "is healthy: 2 topics, 2 partitions, format 2.")
	require.Regexp(t, `(?m)^\d +127.0.0.1:\d+ +- +controller `, out)
	require.Regexp(t, `billing +0 +2\n`, out)

	r := s.run("status --max-lag 1")
	require.Equal(t, cli.Unhealthy, r.Code)
	require.Contains(t, r.Stdout, "warning: Group billing is 2 records behind, with 0 members.")
}

func TestStatusWorsensAsBrokersStop(t *testing.T) {
	s, c := start(t, 3)
	c.MoveController(1)
	c.Stop(3)
	require.Equal(t, "degraded under_replicated broker", checksOf(s))
	require.Contains(t, s.run("status").Stdout, "run 'brokerkit brokers retire 3'")

	c.CreateTopic(broker.Topic{Name: "single", Assignment: [][]brokerkit.BrokerID{{2}}})
	c.Stop(2)
	s.await("status --timeout 2s", `No leader: 1 partition \(single-0\)`)
	require.Equal(t, "failing offline under_min_isr broker broker", checksOf(s))
}

func TestStatusNamesAFullDisk(t *testing.T) {
	s, c := start(t, 1)
	c.Disk(1).SetCapacity(c.Disk(1).Used())
	s.await("status", "critical: The disk of broker 1 is full.")
}

func TestStatusNamesDamageThatNoReplicaCanRepair(t *testing.T) {
	s, c := start(t, 1)
	fillSegments(s)
	flipSealed(t, c, 1, 100, 1)
	require.Equal(t, cli.Damaged, s.run("consume t").Code)
	s.await("status", "critical: Broker 1 cannot use all of 1 partition")
}

func TestStatusNamesABrokerThatOnlyClientsCannotReach(t *testing.T) {
	s, c := start(t, 2)
	c.Cut(2, brokertest.Clients)
	require.Equal(t, "degraded broker", checksOf(s))
}

func TestStatusAnswersWithoutTheStore(t *testing.T) {
	s, c := start(t, 1)
	c.Cut(1, brokertest.Store)
	r := s.run("status")
	require.Equal(t, cli.Unhealthy, r.Code)
	require.Contains(t, r.Stdout, "critical: The store does not answer")
}

func TestStatusNotesABrokerWithNoReplicas(t *testing.T) {
	t.Parallel()
	c := brokertest.Start(t, brokertest.Config{Brokers: 2, Settings: map[string]string{"offsets.topic.replication.factor": "1", "offsets.topic.num.partitions": "1"}})
	s := shell{t, c.Broker(1).Addr()}
	c.MoveController(1)
	c.CreateTopic(broker.Topic{Name: "t", Assignment: [][]brokerkit.BrokerID{{1}}})
	require.Contains(t, s.ok("status"), "note: Broker 2 has no replicas.")
	c.Stop(2)
	s.await("status", `(?s)is healthy.*\n2 [^\n]* down .*note: Broker 2 is down, and has no replicas.`)
}
