// Package workload runs a cluster of broker processes under a load that checks every record.
package workload

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

// Cluster is brokers with ids from 1.
type Cluster struct {
	Brokers []*serve.Broker
	t       *testing.T
}

// EachStore runs a test with the --store argument of a new cluster of each kind.
func EachStore(t *testing.T, test func(t *testing.T, store string)) {
	backend.Each(t, func(t *testing.T, kind *backend.Kind) {
		test(t, kind.URL(backend.NewRoot(), kind.Shared(t).Addr))
	})
	t.Run("raft", func(t *testing.T) {
		t.Parallel()
		test(t, backend.RaftURL(t, 3))
	})
}

// Start runs brokers on a store, and returns once all are registered. An empty store suits
// a lone broker, and an empty program selects this checkout's.
func Start(t *testing.T, program, store string, brokers int) *Cluster {
	c := &Cluster{t: t}
	for id := 1; id <= brokers; id++ {
		c.Brokers = append(c.Brokers, serve.Spawn(t, serve.Config{Program: program, ID: id, Store: store, Settings: map[string]string{
			"broker.session.timeout.ms": "3000", "offsets.topic.num.partitions": "6", "log.segment.bytes": "1048576",
		}}))
	}
	for _, b := range c.Brokers {
		b.AwaitReady()
	}
	c.Await("every broker", func(md kadm.Metadata) error {
		if len(md.Brokers) < brokers {
			return fmt.Errorf("only %v are registered", md.Brokers.NodeIDs())
		}
		return nil
	})
	return c
}

// Broker returns the broker that has the id.
func (c *Cluster) Broker(id int32) *serve.Broker { return c.Brokers[id-1] }

// Client returns a client that recovers quickly and is otherwise as it comes.
func (c *Cluster) Client(opts ...kgo.Opt) *kgo.Client {
	var addrs []string
	for _, b := range c.Brokers {
		addrs = append(addrs, b.Addr)
	}
	client, err := kgo.NewClient(append(opts,
		kgo.SeedBrokers(addrs...), kgo.MetadataMinAge(50*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 50 * time.Millisecond }), kgo.RequestRetries(1000))...)
	require.NoError(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

// Patient returns a context that ends only if the test is stuck.
func Patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), proc.Patience)
	t.Cleanup(cancel)
	return ctx
}

// Eventually repeats a check until it passes.
func Eventually(t *testing.T, what string, check func(context.Context) error) {
	t.Helper()
	for ctx := Patient(t); ; {
		err := check(ctx)
		if err == nil {
			return
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ctx.Done():
			t.Fatalf("waiting for %s: %v", what, err)
		}
	}
}

// Await returns the first metadata that passes a check.
func (c *Cluster) Await(what string, check func(kadm.Metadata) error) (md kadm.Metadata) {
	c.t.Helper()
	client := c.Client()
	defer client.Close()
	Eventually(c.t, what, func(ctx context.Context) (err error) {
		if md, err = kadm.NewClient(client).Metadata(ctx); err != nil {
			return err
		}
		return check(md)
	})
	return md
}

// Healthy waits until every partition has a leader and all its replicas in sync.
func (c *Cluster) Healthy() kadm.Metadata {
	c.t.Helper()
	return c.Await("full ISRs", func(md kadm.Metadata) (err error) {
		md.Topics.EachPartition(func(p kadm.PartitionDetail) {
			if p.Leader < 0 || len(p.ISR) < len(p.Replicas) {
				err = fmt.Errorf("%+v", p)
			}
		})
		if len(md.Brokers) < len(c.Brokers) {
			err = errors.New("a broker is missing")
		}
		return err
	})
}

// Batches returns a replica's segments end to end, without the zeros that pad a busy one.
func Batches(dir string) (all []byte, err error) {
	names, err := filepath.Glob(filepath.Join(dir, "*.log"))
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		data, err := os.ReadFile(name)
		if err != nil {
			return nil, err
		}
		for batch, err := range record.Split(data) {
			if err != nil && len(bytes.TrimLeft(data, "\x00")) > 0 {
				return nil, fmt.Errorf("%s ends in neither a batch nor padding", name)
			} else if err != nil {
				break
			}
			all, data = append(all, batch...), data[len(batch):]
		}
	}
	return all, nil
}
