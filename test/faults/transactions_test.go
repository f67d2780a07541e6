package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/brokerkit/brokerkit/test/internal/history"
)

// protocol is one of Kafka's two protocols for transactions. Each has its own clients and topics.
type protocol string

const (
	classic protocol = "classic"
	kip890  protocol = "kip890"
)

var protocols = []protocol{classic, kip890}

const (
	// A producer's transactions time out in most faults, and a transformer's outlast many.
	producerTimeout, transformerTimeout = 2 * time.Second, 6 * time.Second
	// openFor is how long a transaction stays open between its two writes.
	openFor = 150 * time.Millisecond
)

// The clients that write in transactions, as the history names them.
const producerRole, transformerRole = "producer", "transformer"

// topics returns the two topics to which each of the protocol's transactions writes. The second is
// compacted, and loses no committed record to that, since no two have the same key.
func (p protocol) topics() []topic {
	ledger := topic{
		name: string(p) + "-ledger", partitions: 1, readers: []string{p.reader()},
		policy: history.Policy{Protocol: string(p), Clients: []string{producerRole, transformerRole}},
	}
	table := ledger
	table.name = string(p) + "-table"
	table.settings = map[string]string{"cleanup.policy": "compact"}
	ledger.policy.Share = sharePolicy
	ledger.readers = []string{p.reader(), shareGroup}
	return []topic{ledger, table}
}

func (p protocol) group() string  { return string(p) + "-transformers" }
func (p protocol) reader() string { return string(p) + "-reader" }

// transactor is one run of a client with a transactional id.
type transactor struct {
	*load
	protocol protocol
	role, id string
	client   *kgo.Client
	// addedPartitions is set once it has sent AddPartitionsToTxn, as only the classic protocol does.
	addedPartitions atomic.Bool

	// transaction is the name of its latest, and lastCommitted of the latest that it committed.
	transaction, lastCommitted string
}

func (c *transactor) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.AddPartitionsToTxn.Int16() {
		c.addedPartitions.Store(true)
	}
}

func (c *transactor) options(opts ...kgo.Opt) []kgo.Opt {
	if c.protocol == classic {
		versions := kversion.Stable()
		versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
		versions.SetMaxKeyVersion(kmsg.EndTxn.Int16(), 4)
		versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
		opts = append(opts, kgo.MaxVersions(versions))
	}
	return c.clientOptions(append(opts,
		kgo.TransactionalID(c.id), kgo.WithHooks(c),
		kgo.ProducerLinger(0), kgo.ProduceRequestTimeout(time.Second), kgo.UnknownTopicRetries(-1))...)
}

// identify takes a new epoch, which fences every earlier run and aborts what that left open.
func (c *transactor) identify() error {
	id, epoch, err := c.client.ProducerID(c.ctx)
	if err == nil {
		c.record(history.Event{Kind: history.Issued, Client: c.id, Producer: id, Epoch: epoch})
	}
	return err
}

func (c *transactor) begin() error {
	c.transaction = fmt.Sprint(c.id, ".", c.transactions.Add(1))
	return c.client.BeginTransaction()
}

// write adds a record to the transaction, and waits for its acknowledgement.
func (c *transactor) write(t topic, key string) error {
	e := history.Event{
		Kind: history.Staged, Transaction: c.transaction, Log: dirName(t.name, 0), Client: c.role,
		Records: []history.Record{{Key: key, Value: c.transaction}},
	}
	c.record(e)
	defer context.AfterFunc(c.ctx, c.client.Close)() // A record that has been sent outlasts its context.
	if err := c.client.ProduceSync(c.ctx, &kgo.Record{Topic: t.name, Key: []byte(key), Value: pad(c.transaction)}).FirstErr(); err != nil {
		return err
	}
	if c.addedPartitions.Load() != (c.protocol == classic) {
		c.fail(fmt.Errorf("%s uses the wrong protocol", c.id))
	}
	c.record(history.Event{Kind: history.Opened, Transaction: c.transaction, Log: e.Log})
	return nil
}

// An ender asks to end a transaction, and reports whether it was committed.
type ender func(context.Context, kgo.TransactionEndTry) (committed bool, err error)

// complete writes to both topics and ends the transaction. One in five is aborted, and takes the
// key of a committed one, whose record compaction must keep. After an error the client is unusable.
func (c *transactor) complete(end ender) error {
	key, commit := c.transaction, kgo.TryCommit
	if rand.IntN(5) == 0 && c.lastCommitted != "" {
		key, commit = c.lastCommitted, kgo.TryAbort
	}
	topics := c.protocol.topics()
	first := rand.IntN(2)
	err := c.write(topics[first], key)
	if err == nil {
		sleep(c.ctx, openFor)
		err = c.write(topics[1-first], key)
	}
	switch {
	case err != nil && c.protocol == classic: // the write may yet arrive; see [transactor.settle]
		return err
	case err != nil:
		c.note("%s aborts: %v", c.transaction, err)
		commit = kgo.TryAbort
	case commit == kgo.TryCommit:
		c.record(history.Event{Kind: history.Committing, Transaction: c.transaction})
	}
	asked := time.Now()
	committed, err := end(c.ctx, commit)
	if err != nil {
		return err
	}
	c.record(history.Event{Kind: history.Ended, Transaction: c.transaction, Commit: committed})
	if committed {
		c.lastCommitted = c.transaction
	}
	return c.settle(asked)
}

// settle keeps the classic protocol within its promise. Under it, a request that was given up and
// arrives late can end or join the next transaction of the same epoch. The simulator shows that.
// Here the client goes on in its epoch only if its transaction ended, markers and all, too quickly
// for anyone to have given a request up.
func (c *transactor) settle(asked time.Time) error {
	if c.protocol != classic {
		return nil
	}
	ctx, cancel := context.WithDeadline(c.ctx, asked.Add(clientTimeout))
	defer cancel()
	for sleep(ctx, 20*time.Millisecond) {
		described, err := kadm.NewClient(c.client).DescribeTransactions(ctx, c.id)
		if err == nil && strings.HasPrefix(described[c.id].State, "Complete") {
			return nil
		}
	}
	return errors.New("its transaction was slow to end")
}

// startProducer returns a producer that has its epoch, or nil if the run ends first.
func (l *load) startProducer(p protocol) (*transactor, error) {
	for l.ctx.Err() == nil {
		c := &transactor{load: l, protocol: p, role: producerRole, id: string(p) + "-producer"}
		var err error
		if c.client, err = kgo.NewClient(c.options(kgo.TransactionTimeout(producerTimeout))...); err != nil {
			return nil, err
		}
		if err = c.identify(); err == nil {
			return c, nil
		}
		c.client.Close()
		l.note("%s got no epoch: %v", c.id, err)
		sleep(l.ctx, 100*time.Millisecond)
	}
	return nil, l.ctx.Err()
}

// produceInTransactions runs one producer after another under one transactional id. The last
// leaves a transaction open, which only its timeout can end.
func (l *load) produceInTransactions(p protocol) error {
	c, err := l.startProducer(p)
	for err == nil {
		previous := c
		open := previous.produceUntilReplaced()
		if open && l.writes.Err() != nil {
			previous.client.Close()
			return nil
		}
		if c, err = l.startProducer(p); err == nil && open {
			err = previous.actAsZombie()
		}
		previous.client.Close()
	}
	return err
}

// produceUntilReplaced returns after an error, or else in the middle of a transaction.
func (c *transactor) produceUntilReplaced() (open bool) {
	end := func(ctx context.Context, commit kgo.TransactionEndTry) (bool, error) {
		return bool(commit), c.client.EndTransaction(ctx, commit)
	}
	err := c.begin()
	for err == nil && c.writes.Err() == nil && rand.IntN(12) > 0 {
		if err = c.complete(end); err == nil {
			err = c.begin()
		}
	}
	if err == nil {
		err = c.write(c.protocol.topics()[0], c.transaction)
	}
	if err != nil {
		c.note("%s fails: %v", c.transaction, err)
	}
	return err == nil
}

// actAsZombie goes on with a transaction whose producer has been replaced. The history has it as aborted.
func (c *transactor) actAsZombie() error {
	if n := rand.IntN(3); n < 2 {
		c.transaction += ".zombie"
		_ = c.write(c.protocol.topics()[n], c.transaction) // what matters is that no reader sees it
	}
	ctx, cancel := context.WithTimeout(c.ctx, requestTimeout)
	defer cancel()
	if c.client.EndTransaction(ctx, kgo.TryCommit) == nil {
		return fmt.Errorf("%s was committed after its producer had been replaced", c.transaction)
	}
	return nil
}

// transform runs one member after another of a group that consumes, and commits its offsets in the
// transactions that write its output.
func (l *load) transform(p protocol, i int) error {
	for sleep(l.writes, 20*time.Millisecond) {
		c := &transactor{load: l, protocol: p, role: transformerRole, id: fmt.Sprint(p, "-transformer", i)}
		session, err := kgo.NewGroupTransactSession(c.transformerOptions()...)
		if err != nil {
			return err
		}
		c.client = session.Client()
		err = c.identify()
		for err == nil && l.writes.Err() == nil {
			err = c.transformOnce(session)
		}
		if err != nil {
			l.note("%s fails: %v", c.id, err)
		}
		session.Close()
	}
	return nil
}

func (c *transactor) transformerOptions() []kgo.Opt {
	opts := c.options(
		kgo.TransactionTimeout(transformerTimeout), kgo.ConsumerGroup(c.protocol.group()), kgo.Balancers(kgo.RangeBalancer()),
		kgo.ConsumeTopics(kept.name), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(200*time.Millisecond),
		kgo.SessionTimeout(2*sessionTimeout), kgo.RebalanceTimeout(2*sessionTimeout), kgo.HeartbeatInterval(sessionTimeout/4))
	if c.protocol == classic { // it is replaced often, and a static member's successor needs no rebalance
		opts = append(opts, kgo.InstanceID(c.id))
	}
	return opts
}

func (c *transactor) transformOnce(session *kgo.GroupTransactSession) error {
	fetches := session.PollFetches(c.writes)
	if fetches.NumRecords() == 0 {
		sleep(c.writes, 20*time.Millisecond)
		return nil
	}
	if err := c.begin(); err != nil {
		return err
	}
	ends := map[string]int64{}
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		if len(p.Records) > 0 {
			log := dirName(p.Topic, p.Partition)
			ends[log] = p.Records[len(p.Records)-1].Offset + 1
			c.record(history.Event{Kind: history.Consumed, Transaction: c.transaction, Group: c.protocol.group(), Log: log, Offset: p.Records[0].Offset, End: ends[log]})
		}
	})
	err := c.complete(session.End)
	if c.lastCommitted == c.transaction {
		for log, end := range ends {
			c.notePosition(c.protocol.group(), log, end)
		}
	}
	return err
}

func (l *load) notePosition(reader, log string, offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.committed[[2]string{reader, log}] = offset
}
