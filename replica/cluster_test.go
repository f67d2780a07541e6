package replica

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/zerocopy"
)

const (
	dataDir = "data"
	maxLag  = 10 * time.Second
)

type ids = []brokerkit.BrokerID

var t0 = brokerkit.TopicPartition{Topic: "t"}

// testCluster is brokers 1 to 3 on disks in memory, with one topic. It is their
// transport, and a controller that grants ISR changes and leaves the rest to the test.
type testCluster struct {
	t *testing.T
	// publishing holds a token while updates are applied.
	publishing chan struct{}
	background sync.WaitGroup

	mu       sync.Mutex
	brokers  map[brokerkit.BrokerID]*testBroker
	states   []brokerkit.PartitionState
	settings map[string]string // of the topic
	dynamic  map[string]string
	reports  map[brokerkit.BrokerID][]brokerkit.ReplicaStatus
	// deaf brokers get no updates, and cut ones reach no other broker.
	deaf, cut ids
	// loseReplies is how many of the controller's next replies go missing.
	loseReplies int
	// panics makes the controller panic in place of losing those.
	panics bool
	tamper func(reply []byte) []byte
}

type testBroker struct {
	c     *testCluster
	id    brokerkit.BrokerID
	disk  *vfs.Mem
	epoch int64
	// m is nil while the broker is down.
	m *Manager
}

// inCluster runs a test whose partition t-0 is on every broker and led by the first.
// The bubble fails it if a goroutine outlives the brokers.
func inCluster(t *testing.T, test func(t *testing.T, c *testCluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &testCluster{
			t: t, publishing: make(chan struct{}, 1), brokers: map[brokerkit.BrokerID]*testBroker{},
			settings: map[string]string{}, dynamic: map[string]string{}, reports: map[brokerkit.BrokerID][]brokerkit.ReplicaStatus{},
		}
		for id := brokerkit.BrokerID(1); id <= 3; id++ {
			c.brokers[id] = &testBroker{c: c, id: id, disk: vfs.NewMem()}
			c.start(id)
		}
		defer func() {
			for id := range c.brokers {
				_ = c.stop(id) // some tests break disks
			}
			c.background.Wait()
		}()
		c.create(1)
		test(t, c)
	})
}

// change edits the cluster's state, tells the brokers, and lets them react.
func (c *testCluster) change(edit func()) {
	c.locked(edit)
	c.publish()
	c.pass(time.Second)
}

func (c *testCluster) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

func (c *testCluster) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// create makes the topic anew, under another id.
func (c *testCluster) create(partitions int32) {
	c.change(func() {
		c.states = nil
		id := brokerkit.NewTopicID()
		for i := range partitions {
			c.states = append(c.states, brokerkit.PartitionState{
				TopicPartition: brokerkit.TopicPartition{Topic: "t", Partition: i}, TopicID: id,
				Replicas: ids{1, 2, 3}, ISR: ids{1, 2, 3}, Leader: 1,
			})
		}
	})
}

// elect begins an epoch of t-0 that the first of isr leads.
func (c *testCluster) elect(isr ...brokerkit.BrokerID) {
	c.change(func() { c.electLocked(isr, false) })
}

func (c *testCluster) electLocked(isr ids, unclean bool) {
	s := &c.states[0]
	s.Leader, s.ISR, s.Unclean = isr[0], isr, unclean
	s.LeaderEpoch++
	s.PartitionEpoch++
}

func (c *testCluster) set(name, value string) { c.change(func() { c.settings[name] = value }) }

func (c *testCluster) isolate(brokers ...brokerkit.BrokerID) { c.locked(func() { c.cut = brokers }) }

// heal mends every link, and waits for calls that hung to be given up.
func (c *testCluster) heal() {
	c.change(func() { c.cut, c.deaf = nil, nil })
	c.pass(maxLag / 4)
}

func (c *testCluster) update(b *testBroker) brokerkit.Update {
	u := brokerkit.Update{
		ClusterID: "cluster", Format: 2, BrokerEpoch: b.epoch, Full: true, Peers: map[brokerkit.BrokerID]brokerkit.Peer{},
		BrokerSettings: maps.Clone(c.dynamic), TopicSettings: map[string]map[string]string{"t": maps.Clone(c.settings)},
		Partitions: slices.Clone(c.states),
	}
	for id, peer := range c.brokers {
		if peer.m != nil {
			u.Peers[id] = brokerkit.Peer{Addr: strconv.Itoa(int(id)), Epoch: peer.epoch}
		}
	}
	return u
}

func (c *testCluster) publish() {
	c.publishing <- struct{}{}
	defer func() { <-c.publishing }()
	updates := map[*Manager]brokerkit.Update{}
	c.locked(func() {
		for id, b := range c.brokers {
			if b.m != nil && !slices.Contains(c.deaf, id) {
				updates[b.m] = c.update(b)
			}
		}
	})
	for m, u := range updates {
		if err := m.Apply(context.Background(), u); err != nil && !errors.Is(err, ErrClosed) {
			c.t.Errorf("apply: %v", err)
		}
	}
}

// tell gives one broker an update that the test has edited.
func (c *testCluster) tell(id brokerkit.BrokerID, edit func(*brokerkit.Update)) error {
	var u brokerkit.Update
	c.locked(func() { u = c.update(c.brokers[id]) })
	edit(&u)
	defer synctest.Wait()
	return c.brokers[id].m.Apply(context.Background(), u)
}

func (b *testBroker) config() Config {
	return Config{ID: b.id, Dir: dataDir, FS: b.disk, Transport: b, Controller: b, Settings: map[string]string{
		"replica.lag.time.max.ms": strconv.FormatInt(maxLag.Milliseconds(), 10), "replica.fetch.max.bytes": "4096",
	}}
}

// start opens a broker, which hears nothing until the next change.
func (c *testCluster) start(id brokerkit.BrokerID) {
	b := c.brokers[id]
	m, err := Open(b.config())
	require.NoError(c.t, err)
	c.locked(func() { b.m, b.epoch = m, b.epoch+1 })
}

func (c *testCluster) stop(id brokerkit.BrokerID) error {
	var m *Manager
	c.locked(func() { m, c.brokers[id].m = c.brokers[id].m, nil })
	if m == nil {
		return nil
	}
	return m.Close()
}

// cutPower stops a broker, and loses all that it had not synced.
func (c *testCluster) cutPower(id brokerkit.BrokerID) {
	b := c.brokers[id]
	b.disk = b.disk.PowerLoss(nil)
	_ = c.stop(id)
}

func (b *testBroker) RoundTrip(ctx context.Context, addr string, req []byte) ([]byte, error) {
	n, _ := strconv.Atoi(addr)
	to := brokerkit.BrokerID(n)
	var m *Manager
	var tamper func([]byte) []byte
	reachable := func() (ok bool) {
		b.c.locked(func() {
			m, tamper = b.c.brokers[to].m, b.c.tamper
			ok = m != nil && !slices.Contains(b.c.cut, b.id) && !slices.Contains(b.c.cut, to)
		})
		return ok
	}
	if !reachable() {
		return nil, errors.New("unreachable")
	}
	var reply zerocopy.Message
	defer reply.Reset()
	if err := m.Handle(ctx, req, &reply); err != nil {
		return nil, err
	}
	if !reachable() {
		return nil, errors.New("unreachable")
	}
	var sent bytes.Buffer
	if _, err := reply.Send(&sent); err != nil || tamper == nil {
		return sent.Bytes(), err
	}
	return tamper(sent.Bytes()), nil
}

func (b *testBroker) ProposeISR(_ context.Context, proposals []brokerkit.ISRProposal) ([]brokerkit.ISRDecision, error) {
	c := b.c
	c.mu.Lock()
	defer c.mu.Unlock()
	var decisions []brokerkit.ISRDecision
	for _, p := range proposals {
		i := slices.IndexFunc(c.states, func(s brokerkit.PartitionState) bool { return s.TopicID == p.TopicID && s.Partition == p.Partition })
		if i < 0 {
			decisions = append(decisions, brokerkit.ISRDecision{Verdict: brokerkit.ISRUnknownPartition})
			continue
		}
		s, verdict := &c.states[i], brokerkit.ISRStale
		if p.PartitionEpoch == s.PartitionEpoch {
			s.ISR, s.PartitionEpoch, verdict = nil, s.PartitionEpoch+1, brokerkit.ISRAccepted
			for _, member := range p.ISR {
				s.ISR = append(s.ISR, member.ID)
			}
		}
		decisions = append(decisions, brokerkit.ISRDecision{Verdict: verdict, State: *s})
	}
	c.background.Go(c.publish)
	return decisions, c.replyLocked()
}

func (b *testBroker) Report(_ context.Context, reports []brokerkit.ReplicaReport) error {
	b.c.mu.Lock()
	defer b.c.mu.Unlock()
	if err := b.c.replyLocked(); err != nil {
		return err
	}
	for _, r := range reports {
		b.c.reports[b.id] = append(b.c.reports[b.id], r.Status)
	}
	return nil
}

func (c *testCluster) replyLocked() error {
	if c.loseReplies == 0 {
		return nil
	}
	if c.loseReplies--; c.panics {
		panic("the controller is broken")
	}
	return errors.New("the reply was lost")
}

// reported returns what a broker has reported since the last call.
func (c *testCluster) reported(id brokerkit.BrokerID) (statuses []brokerkit.ReplicaStatus) {
	c.locked(func() { statuses, c.reports[id] = slices.Compact(c.reports[id]), nil })
	return statuses
}

func (c *testCluster) isr() (isr ids) {
	c.locked(func() { isr = slices.Sorted(slices.Values(c.states[0].ISR)) })
	return isr
}

// on returns a broker's replica of t-0.
func (c *testCluster) on(id brokerkit.BrokerID) *Partition {
	c.t.Helper()
	p, err := c.brokers[id].m.Partition(t0)
	require.NoError(c.t, err)
	return p
}

func batchOf(t *testing.T, producer *record.Producer, values ...string) []byte {
	var records []record.Record
	for _, v := range values {
		records = append(records, record.Record{Value: []byte(v)})
	}
	batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now(), Producer: producer}, records...)
	require.NoError(t, err)
	return batch
}

// append writes one batch to t-0, and lets the cluster do what takes no time.
func (c *testCluster) append(id brokerkit.BrokerID, acks Acks, values ...string) Pending {
	c.t.Helper()
	pending, err := c.on(id).Append(batchOf(c.t, nil, values...), AppendOptions{Acks: acks})
	require.NoError(c.t, err)
	synctest.Wait()
	return pending
}

// commit writes a batch for each value, and waits for every replica to hear that it is committed.
func (c *testCluster) commit(id brokerkit.BrokerID, values ...string) {
	c.t.Helper()
	for _, v := range values {
		require.NoError(c.t, wait(c.append(id, AcksAll, v)))
	}
	c.pass(time.Second)
}

func wait(p Pending) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return p.Wait(ctx)
}

// requireLogs checks that each broker's log of t-0 holds just these values, in the same batches.
func (c *testCluster) requireLogs(want string, brokers ...brokerkit.BrokerID) {
	c.t.Helper()
	var first []byte
	for i, id := range brokers {
		p := c.on(id)
		require.NoError(c.t, p.Status().Err, "broker %d", id)
		var values []string
		for rec, err := range p.log.Records(p.log.StartOffset()) {
			require.NoError(c.t, err)
			values = append(values, string(rec.Value))
		}
		require.Equal(c.t, want, strings.Join(values, " "), "broker %d", id)

		raw := rawLog(c.t, p)
		if i == 0 {
			first = raw
		}
		require.Equal(c.t, first, raw, "the batches of broker %d", id)
	}
}

// rawLog returns the bytes of all of a replica's batches.
func rawLog(t *testing.T, p *Partition) (raw []byte) {
	for at, end := p.log.StartOffset(), p.log.EndOffset(); at < end; {
		region, next, err := p.log.Read(at, end, 1<<20, true)
		require.NoError(t, err)
		raw, err = region.AppendTo(raw)
		region.Close()
		require.NoError(t, err)
		at = next
	}
	return raw
}

// pastCheckpoint is long enough for records to leave the write-ahead log, whose replay would undo
// damage to them.
const pastCheckpoint = 40 * time.Second

// holdsRecords reports whether a call is on a segment or on the write-ahead log.
func holdsRecords(call vfs.Call) bool {
	return filepath.Ext(call.Name) == ".log" || filepath.Ext(call.Name) == ".wal"
}

// stall makes a broker's syncs of records wait, until the result is called.
func (c *testCluster) stall(id brokerkit.BrokerID) (resume func()) {
	resumed := make(chan struct{})
	c.brokers[id].disk.Intercept(func(call vfs.Call) error {
		if call.Op == vfs.OpSync && holdsRecords(call) {
			<-resumed
		}
		return nil
	})
	return sync.OnceFunc(func() { close(resumed) })
}

// fail makes one kind of call fail on a broker's segments and write-ahead log.
func (c *testCluster) fail(id brokerkit.BrokerID, op vfs.Op, err error) {
	c.brokers[id].disk.Intercept(func(call vfs.Call) error {
		if call.Op == op && holdsRecords(call) {
			return err
		}
		return nil
	})
}

var firstSegment = filepath.Join(dataDir, "t-0", fmt.Sprintf("%020d.log", 0))

// scribble overwrites the bytes at a distance from some text in a file.
func (c *testCluster) scribble(id brokerkit.BrokerID, name, text string, distance int) {
	c.t.Helper()
	disk := c.brokers[id].disk
	data, err := vfs.ReadFile(disk, name)
	require.NoError(c.t, err)
	require.Contains(c.t, string(data), text)
	f, err := disk.Open(name, os.O_RDWR)
	require.NoError(c.t, err)
	_, err = f.WriteAt([]byte("##"), int64(bytes.Index(data, []byte(text))+distance))
	require.NoError(c.t, errors.Join(err, f.Sync(), f.Close()))
}

// files returns the names in a broker's data directory that match a pattern.
func (c *testCluster) files(id brokerkit.BrokerID, pattern string) []string {
	names, err := c.brokers[id].disk.List(dataDir)
	require.NoError(c.t, err)
	return slices.DeleteFunc(names, func(name string) bool {
		matches, _ := filepath.Match(pattern, name)
		return !matches
	})
}
