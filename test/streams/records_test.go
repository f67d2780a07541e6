package streams

import (
	"context"
	"encoding/binary"
	"fmt"
	"maps"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/workload"
)

const (
	wordsTopic  = "words"
	countsTopic = "counts"
	partitions  = 3
	vocabulary  = 20
)

// A tally says how often each word has occurred.
type tally map[string]int64

// words writes the job's input all the time, each word to each partition in turn.
type words struct {
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu   sync.Mutex
	sent tally
}

func startWords(t *testing.T, c *workload.Cluster) *words {
	w := &words{sent: tally{}}
	client, patient := c.Client(kgo.DefaultProduceTopic(wordsTopic), kgo.RecordPartitioner(kgo.RoundRobinPartitioner())), t.Context()
	ctx, cancel := context.WithCancel(t.Context())
	w.cancel = cancel
	w.running.Go(func() {
		for pace := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-pace {
			if err := client.ProduceSync(patient, w.nextRound()...).FirstErr(); patient.Err() == nil {
				assert.NoError(t, err)
			}
		}
	})
	t.Cleanup(w.running.Wait)
	return w
}

func (w *words) nextRound() (recs []*kgo.Record) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := range vocabulary {
		word := fmt.Sprint("word-", i)
		w.sent[word]++
		recs = append(recs, kgo.StringRecord(word))
	}
	return recs
}

func (w *words) sentSoFar() tally {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.sent)
}

// stop returns all that was written.
func (w *words) stop() tally {
	w.cancel()
	w.running.Wait()
	return w.sentSoFar()
}

// counts reads the job's committed output all the time. Each word's counts must be 1, 2, 3 and
// so on: a repeat is a write that was not exactly once, or an aborted one, and a gap is a lost one.
type counts struct {
	t       *testing.T
	cluster *workload.Cluster

	mu     sync.Mutex
	latest tally
	err    error // the first
}

func startCounts(t *testing.T, cluster *workload.Cluster) *counts {
	c := &counts{t: t, cluster: cluster, latest: tally{}}
	client := cluster.Client(kgo.ConsumeTopics(countsTopic), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(time.Second))
	var running sync.WaitGroup
	running.Go(func() {
		for t.Context().Err() == nil {
			client.PollFetches(t.Context()).EachRecord(c.add)
		}
	})
	t.Cleanup(running.Wait)
	return c
}

func (c *counts) add(r *kgo.Record) {
	c.mu.Lock()
	defer c.mu.Unlock()
	word, count := string(r.Key), int64(binary.BigEndian.Uint64(r.Value))
	if count != c.latest[word]+1 && c.err == nil {
		c.err = fmt.Errorf("partition %d, offset %d: the count of %s goes from %d to %d", r.Partition, r.Offset, word, c.latest[word], count)
	}
	c.latest[word] = count
}

func (c *counts) firstError() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// reached returns nil if no word's count is below the target's.
func (c *counts) reached(target tally) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for word, want := range target {
		if c.latest[word] < want {
			return fmt.Errorf("%s is at %d of %d", word, c.latest[word], want)
		}
	}
	return nil
}

// requireExactly reads the finished output again, to its end. It returns how many counts were
// committed, and how many were written.
func (c *counts) requireExactly(want tally) (committed, written int) {
	again := &counts{latest: tally{}}
	c.readToTheEnd(kgo.ReadCommitted(), func(r *kgo.Record) {
		again.add(r)
		committed++
	})
	require.NoError(c.t, again.err)
	require.NoError(c.t, c.firstError())
	require.Equal(c.t, want, again.latest)
	c.readToTheEnd(kgo.ReadUncommitted(), func(*kgo.Record) { written++ })
	return committed, written
}

// readToTheEnd relies on each partition's ending with a marker.
func (c *counts) readToTheEnd(isolation kgo.IsolationLevel, visit func(*kgo.Record)) {
	ctx := workload.Patient(c.t)
	client := c.cluster.Client(kgo.ConsumeTopics(countsTopic), kgo.FetchIsolationLevel(isolation), kgo.KeepControlRecords())
	defer client.Close()
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, countsTopic)
	require.NoError(c.t, err)
	for left := ends[countsTopic]; len(left) > 0; {
		fetches := client.PollFetches(ctx)
		require.NoError(c.t, fetches.Err())
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() {
				visit(r)
			}
			if r.Offset >= left[r.Partition].Offset-1 {
				delete(left, r.Partition)
			}
		}
	}
}
