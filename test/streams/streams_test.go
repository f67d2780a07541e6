package streams

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/workload"
)

func TestCountsAreExactWhileBrokersAndTheJobAreKilled(t *testing.T) {
	s := startScene(t)
	s.startJob()
	s.awaitProgress()

	// Each broker dies once, the coordinator of the job's transactions first.
	first := s.admin.FindTxnCoordinators(workload.Patient(t), s.freezeInTransaction())
	require.NoError(t, first.Error())
	for i := range int32(len(s.Brokers)) {
		victim := s.Broker((first.Sorted()[0].NodeID-1+i)%int32(len(s.Brokers)) + 1)
		s.freezeInTransaction()
		s.kill(victim.Process())
		if i == 1 {
			s.restartJob() // which must recover while the cluster does
		} else {
			require.NoError(t, s.job.Thaw())
		}
		s.awaitProgress()
		victim.Restart()
		s.Healthy()
	}
	s.freezeInTransaction()
	s.restartJob()
	s.awaitProgress()

	sent := s.words.stop()
	s.await("every count", func(context.Context) error { return s.counts.reached(sent) })
	s.await("the job to finish", s.finished)
	committed, written := s.counts.requireExactly(sent)
	require.Greater(t, written, committed, "no kill aborted any output")
	t.Logf("%d counts were committed, and %d more aborted", committed, written-committed)
}

// A scene is a cluster, the job, its input and a reader of its output.
type scene struct {
	*workload.Cluster
	t      *testing.T
	admin  *kadm.Client
	words  *words
	counts *counts

	stateDir string
	job      *proc.Process
}

func startScene(t *testing.T) *scene {
	s := &scene{Cluster: workload.Start(t, "", backend.RaftURL(t, 3), 3), t: t, stateDir: t.TempDir()}
	s.admin = kadm.NewClient(s.Client())
	for _, topic := range []string{wordsTopic, countsTopic} {
		_, err := s.admin.CreateTopic(workload.Patient(t), partitions, -1, nil, topic)
		require.NoError(t, err)
	}
	s.words, s.counts = startWords(t, s.Cluster), startCounts(t, s.Cluster)
	return s
}

func (s *scene) startJob() {
	var addrs []string
	for _, b := range s.Brokers {
		addrs = append(addrs, b.Addr)
	}
	cmd := kafka.StreamsCommand(s.t, "testdata/Count.java", strings.Join(addrs, ","), s.stateDir)
	cmd.Env = append(cmd.Environ(), "ROCKSDB_SHAREDLIB_DIR="+s.t.TempDir()) // a killed JVM leaves the library behind
	s.job = proc.Background(s.t, cmd)
}

func (s *scene) restartJob() {
	s.kill(s.job)
	s.startJob()
}

// kill requires that the process lived until now.
func (s *scene) kill(p *proc.Process) {
	s.t.Helper()
	p.Kill()
	var exit *exec.ExitError
	require.ErrorAs(s.t, p.Wait(), &exit)
	require.Equal(s.t, "signal: killed", exit.Error())
}

// await repeats a check until it passes. It gives up if the job ends or a count is wrong.
func (s *scene) await(what string, check func(context.Context) error) {
	s.t.Helper()
	workload.Eventually(s.t, what, func(ctx context.Context) error {
		select {
		case <-s.job.Done():
			s.t.Fatalf("the job ended while the test waited for %s", what)
		default:
		}
		require.NoError(s.t, s.counts.firstError())
		return check(ctx)
	})
}

// awaitProgress waits until the job has counted words that were not yet written when it was called.
func (s *scene) awaitProgress() {
	s.t.Helper()
	target := s.words.sentSoFar()
	for word := range target {
		target[word]++
	}
	s.await("progress", func(context.Context) error { return s.counts.reached(target) })
}

// freezeInTransaction stops the job at a moment when it has written counts and not committed them,
// and returns its transactional id.
func (s *scene) freezeInTransaction() (id string) {
	s.t.Helper()
	s.await("an open transaction", func(ctx context.Context) (err error) {
		require.NoError(s.t, s.job.Freeze())
		if id, err = s.openTransaction(ctx); err != nil {
			require.NoError(s.t, s.job.Thaw())
		}
		return err
	})
	return id
}

func (s *scene) openTransaction(ctx context.Context) (id string, err error) {
	producers, err := s.admin.DescribeProducers(ctx, kadm.TopicsSet{countsTopic: nil})
	if err != nil {
		return "", err
	}
	var writers []int64
	producers.EachProducer(func(p kadm.DescribedProducer) {
		if p.CurrentTxnStartOffset >= 0 {
			writers = append(writers, p.ProducerID)
		}
	})
	if len(writers) == 0 {
		return "", errors.New("no count awaits a marker")
	}
	open, err := s.admin.ListTransactions(ctx, writers, []string{"Ongoing"})
	if len(open) == 0 {
		return "", errors.Join(errors.New("the transaction is ending"), err)
	}
	return open.TransactionalIDs()[0], nil
}

// finished returns nil once the job has committed offsets for all its input, and has no transaction open.
// No count can follow, so one too many cannot be missed.
func (s *scene) finished(ctx context.Context) error {
	offsets, err := s.admin.FetchOffsets(kadm.RequireStable(ctx), "count")
	if err != nil {
		return err
	}
	ends, err := s.admin.ListEndOffsets(ctx, wordsTopic)
	if err != nil {
		return err
	}
	for p, end := range ends[wordsTopic] {
		if offset, _ := offsets.Lookup(wordsTopic, p); offset.At != end.Offset {
			return fmt.Errorf("partition %d is committed at %d of %d", p, offset.At, end.Offset)
		}
	}
	open, err := s.admin.ListTransactions(ctx, nil, []string{"Ongoing", "PrepareCommit", "PrepareAbort"})
	if len(open) > 0 {
		return fmt.Errorf("open: %v", open.Sorted())
	}
	return err
}
