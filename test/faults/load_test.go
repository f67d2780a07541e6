package faults

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/history"
)

// load is a cluster's topics and the clients that use them.
type load struct {
	*cluster
	adminClient *kgo.Client
	admin       *kadm.Client

	// Writers begin no record once writes has ended, and return when all are answered.
	writes      context.Context
	stopWriting context.CancelFunc
	writing     sync.WaitGroup

	directCommits atomic.Int64
	// transactions counts those that have begun, and so names them.
	transactions atomic.Int64

	// These belong to the round's major fault.
	backups      map[uint64]*backup // by the seed of the fault that each is for
	backupsTaken int
	flipped      map[string]int // by type of file
	// unassigned has the replicas' directories that older state left where no metadata names them.
	unassigned map[string]bool

	mu      sync.Mutex
	streams []*stream
	// committed is the last offset acknowledged, by group and log, or read, by reader and log.
	committed map[[2]string]int64
}

func startLoad(c *cluster) (l *load, err error) {
	l = &load{
		cluster: c, committed: map[[2]string]int64{},
		backups: map[uint64]*backup{}, flipped: map[string]int{}, unassigned: map[string]bool{},
	}
	l.writes, l.stopWriting = context.WithCancel(c.ctx)
	c.running.Go(func() {
		<-c.ctx.Done()
		l.writing.Wait()
	})
	if l.adminClient, err = c.client(); err != nil {
		return nil, err
	}
	c.t.Cleanup(l.adminClient.Close)
	l.admin = kadm.NewClient(l.adminClient)
	l.admin.SetTimeoutMillis(1000)
	for _, t := range slices.Concat(lasting, []topic{doomed, deadLetters, table}, classic.topics(), kip890.topics()) {
		if err := l.create(t); err != nil {
			return nil, err
		}
	}
	if err := l.configureShareGroup(); err != nil {
		return nil, err
	}
	l.startClients()
	for _, t := range []topic{offsets, transactionState, shareState} {
		if err := l.await(t.name, func(ctx context.Context) error { return l.register(ctx, t) }); err != nil {
			return nil, err
		}
	}
	return l, nil
}

func (l *load) startClients() {
	spawn := func(in *sync.WaitGroup, client func() error) {
		in.Go(func() {
			if err := client(); err != nil {
				l.fail(err)
			}
		})
	}
	spawn(&l.writing, func() error { return l.produce("plain", kgo.NoCompression()) })
	spawn(&l.writing, func() error { return l.produce("snappy", kgo.SnappyCompression()) })
	for i := range 2 {
		spawn(&l.running, func() error { return l.consume(eager, i, kgo.Balancers(kgo.RangeBalancer())) })
		spawn(&l.running, func() error { return l.consume(cooperative, i, kgo.Balancers(kgo.CooperativeStickyBalancer())) })
		spawn(&l.running, func() error { return l.consume(serverSide, i, kgo.ServerSideBalancer()) })
	}
	for i := range 3 {
		l.running.Go(func() { l.ownPartitions(i) })
	}
	for _, name := range sharePolicy.Clients {
		spawn(&l.running, func() error { return l.consumeShared(name) })
	}
	l.running.Go(l.auditShareStarts)
	for _, p := range protocols {
		spawn(&l.writing, func() error { return l.produceInTransactions(p) })
		for i := range 2 {
			spawn(&l.writing, func() error { return l.transform(p, i) })
		}
		spawn(&l.running, func() error { return l.followCommitted(p) })
	}
	l.running.Go(l.auditTransformers)
	l.running.Go(l.commitDirectly)
	for _, n := range l.nodes {
		l.running.Go(func() { l.witness(n) })
		l.running.Go(func() { l.audit(n) })
		l.running.Go(func() { l.collectIDs(n) })
		l.running.Go(func() { l.acquireDirectly(n) })
		l.writing.Go(func() { l.useTable(n, requestTimeout) })
		l.writing.Go(func() { l.useTable(n, patientTimeout) })
	}
}

// awaitRecovery notes that all is healed, and waits for the clients and the replicas.
func (l *load) awaitRecovery() error {
	l.record(history.Event{Kind: history.Healed, Text: timeOfDay()})
	if err := l.awaitHealth(); err != nil {
		return err
	}
	l.note("healthy")
	err := l.await("progress", func(context.Context) error {
		if owed := l.owed(); len(owed) > 0 {
			return errors.New(strings.Join(owed, "; "))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return l.awaitHealth()
}

// compose returns a client's nth record, as the history has it. Most keys soon come again,
// and some not for a long time.
func compose(client string, n int) history.Record {
	key := fmt.Sprint("k", n%7)
	if n%5 == 0 {
		key = fmt.Sprint(client, n%1000)
	}
	return history.Record{Key: key, Value: fmt.Sprint(client, ".", n)}
}

// pad turns a value of the history into a record's. Most are small, and a few take many packets.
func pad(value string) []byte {
	sum := crc32.ChecksumIEEE([]byte(value))
	words := 1 + sum%32
	if sum>>24 == 0 {
		words = 1 + sum%16384
	}
	return []byte(value + strings.Repeat(fmt.Sprintf(" %08x", sum), int(words)))
}

// observed returns a record as the history has it. One that is garbled is left whole.
func observed(offset int64, key, padded []byte) history.Record {
	value, _, _ := strings.Cut(string(padded), " ")
	if string(pad(value)) != string(padded) {
		value = fmt.Sprintf("%q", padded)
	}
	return history.Record{Offset: offset, Key: string(key), Value: value}
}

// produce writes to every lasting partition through an idempotent client.
func (l *load) produce(name string, codec kgo.CompressionCodec) error {
	client, err := l.client(
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(codec), kgo.ProducerLinger(0),
		kgo.ProduceRequestTimeout(time.Second), kgo.UnknownTopicRetries(-1),
		kgo.ProducerOnDataLossDetected(func(topic string, p int32) {
			l.note("%s was told of a gap in its sequence in %s", name, dirName(topic, p))
		}))
	if err != nil {
		return err
	}
	defer client.Close()
	err = l.await("a producer id", func(ctx context.Context) error {
		id, epoch, err := client.ProducerID(ctx)
		if err == nil {
			l.record(history.Event{Kind: history.Issued, Client: name, Producer: id, Epoch: epoch})
		}
		return err
	})
	if err != nil {
		return err
	}
	for n := 0; sleep(l.writes, 25*time.Millisecond); n++ {
		for _, t := range lasting {
			if client.BufferedProduceRecords() > 5000 {
				break
			}
			p, r := int32(n)%t.partitions, compose(name, n)
			log := dirName(t.name, p)
			l.record(history.Event{Kind: history.Sent, Log: log, Client: name, Records: []history.Record{r}})
			client.Produce(l.ctx, &kgo.Record{Topic: t.name, Partition: p, Key: []byte(r.Key), Value: pad(r.Value)}, func(stored *kgo.Record, err error) {
				if r.Offset = stored.Offset; err != nil {
					l.fail(fmt.Errorf("%s gave up on %s in %s: %w", name, r.Value, log, err))
					return
				}
				l.record(history.Event{Kind: history.Acked, Log: log, Client: name, Records: []history.Record{r}})
			})
		}
	}
	return client.Flush(l.ctx)
}
