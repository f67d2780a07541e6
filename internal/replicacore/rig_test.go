package replicacore

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

const maxLag = 10 * time.Second

type ids = []brokerkit.BrokerID

// memLog holds the leader epoch of each record.
type memLog struct {
	start  int64
	epochs []int32
	// unsynced counts the records at the end that are not safe.
	unsynced int64
}

// logOf takes pairs of an epoch and the offset at which it ends.
func logOf(pairs ...int) *memLog {
	l := new(memLog)
	for pair := range slices.Chunk(pairs, 2) {
		l.add(int32(pair[0]), pair[1]-len(l.epochs))
	}
	return l
}

func (l *memLog) add(epoch int32, n int) {
	l.epochs = append(l.epochs, slices.Repeat([]int32{epoch}, n)...)
}

func (l *memLog) from(start int64) *memLog {
	l.epochs, l.start = l.epochs[start-l.start:], start
	return l
}

func (l *memLog) StartOffset() int64 { return l.start }
func (l *memLog) EndOffset() int64   { return l.start + int64(len(l.epochs)) }
func (l *memLog) SafeOffset() int64  { return l.EndOffset() - l.unsynced }

func (l *memLog) LastEpoch() int32 {
	if len(l.epochs) == 0 {
		return NoEpoch
	}
	return l.epochs[len(l.epochs)-1]
}

func (l *memLog) EndOfEpoch(epoch int32) EpochEnd {
	n, _ := slices.BinarySearch(l.epochs, epoch+1)
	if n > 0 {
		epoch = l.epochs[n-1]
	}
	return EpochEnd{epoch, l.start + int64(n)}
}

// node is a replica with its log. Its methods are events, and check the invariants.
type node struct {
	*Replica
	*story
	log *memLog
}

// story is a partition with replicas 1, 2 and 3, of which the test plays the controller.
type story struct {
	t     *testing.T
	now   time.Time
	peers map[brokerkit.BrokerID]brokerkit.Peer
	// minISR is read when a node is made or configured.
	minISR int
	latest brokerkit.PartitionState
}

func newStory(t *testing.T) *story {
	return &story{
		t: t, now: time.Unix(1e9, 0), minISR: 1,
		peers:  map[brokerkit.BrokerID]brokerkit.Peer{1: {Epoch: 1}, 2: {Epoch: 1}, 3: {Epoch: 1}, 4: {Epoch: 1}},
		latest: brokerkit.PartitionState{TopicID: brokerkit.TopicID{1}, Replicas: ids{1, 2, 3}, PartitionEpoch: -1},
	}
}

// node starts a replica. A nil log is a lost one.
func (s *story) node(id brokerkit.BrokerID, log *memLog, watermark int64) *node {
	n := &node{New(id, nil, 0), s, log}
	if log != nil {
		n.Replica = New(id, log, watermark)
	}
	n.configure()
	return n
}

func (n *node) configure() {
	n.Configure(n.now, Env{BrokerEpoch: n.peers[n.id].Epoch, Peers: n.peers, MinISR: n.story.minISR, MaxLag: maxLag})
}

// elect begins an epoch that the first of isr leads, and tells the nodes.
func (s *story) elect(epoch int32, isr ids, tell ...*node) {
	s.latest.Leader, s.latest.LeaderEpoch = isr[0], epoch
	s.setISR(isr, tell...)
}

func (s *story) setISR(isr ids, tell ...*node) {
	s.latest.ISR = isr
	s.latest.PartitionEpoch++
	for _, n := range tell {
		n.Apply(s.now, s.latest)
		require.NoError(s.t, n.Check())
	}
}

// trio returns three empty replicas in sync, of which the first leads epoch 0.
func (s *story) trio() (a, b, c *node) {
	a, b, c = s.node(1, logOf(), 0), s.node(2, logOf(), 0), s.node(3, logOf(), 0)
	s.elect(0, ids{1, 2, 3}, a, b, c)
	return a, b, c
}

// produce appends and syncs n records, and returns the ticket of an acks=all produce.
func (n *node) produce(records int) Ticket {
	n.t.Helper()
	require.NoError(n.t, n.CheckAppend(NoEpoch, false))
	n.log.add(n.state.LeaderEpoch, records)
	n.Tick(n.now)
	return n.Ticket(n.log.EndOffset(), true)
}

// hear shows a position to a leader.
func (n *node) hear(from brokerkit.BrokerID, at FetchState) Answer {
	n.t.Helper()
	a, _, err := n.OnFetch(n.now, from, at)
	require.NoError(n.t, err)
	require.NoError(n.t, n.Check())
	return a
}

// fetch makes one exchange with a leader.
func (n *node) fetch(leader *node) Step {
	n.t.Helper()
	at := n.FetchState()
	a := leader.hear(n.id, at)
	step, ok := n.Plan(at, a)
	require.True(n.t, ok)
	switch step.Action {
	case Append:
		n.log.epochs = append(n.log.epochs, leader.log.epochs[at.End-leader.log.start:]...)
		if start, _ := n.Appended(a); start > n.log.start {
			n.log.from(start)
		}
	case Truncate:
		n.log.epochs = n.log.epochs[:step.Offset-n.log.start]
		n.Truncated()
	case Reset:
		*n.log = memLog{start: step.Offset}
		n.Truncated()
	}
	require.NoError(n.t, n.Check())
	return step
}

// catchUp fetches until the leader knows the follower to be level, and returns the cuts made.
func (n *node) catchUp(leader *node) (cuts []Step) {
	n.t.Helper()
	for step := n.fetch(leader); step.Action != Append; step = n.fetch(leader) {
		cuts = append(cuts, step)
		require.Less(n.t, len(cuts), 10, "it never finishes cutting")
	}
	require.Equal(n.t, Append, n.fetch(leader).Action)
	return cuts
}

// pass moves the clock, ticking the node only when it has asked to be.
func (n *node) pass(d time.Duration) {
	end := n.now.Add(d)
	for due, ok := n.Deadline(n.now); ok && !due.After(end); due, ok = n.Deadline(n.now) {
		n.now = due
		n.Tick(due)
	}
	n.now = end
}

// proposed returns the ISR of the undecided proposal, or nil.
func (n *node) proposed() (isr ids) {
	p, _ := n.Proposal()
	for _, m := range p.ISR {
		isr = append(isr, m.ID)
	}
	return isr
}

// decide answers the undecided proposal. Accepting it stores it.
func (n *node) decide(verdict brokerkit.ISRVerdict) Effects {
	n.t.Helper()
	p, ok := n.Proposal()
	require.True(n.t, ok, "nothing is proposed")
	if verdict == brokerkit.ISRAccepted {
		n.setISR(n.proposed())
	}
	return n.OnISRDecision(n.now, p, brokerkit.ISRDecision{Verdict: verdict, State: n.latest})
}

func requireWaiting(t *testing.T, ticket Ticket) {
	t.Helper()
	done, err := ticket.Outcome()
	require.False(t, done, "its outcome is %v", err)
}

func requireOutcome(t *testing.T, ticket Ticket, want error) {
	t.Helper()
	done, err := ticket.Outcome()
	require.True(t, done)
	require.ErrorIs(t, err, want)
}
