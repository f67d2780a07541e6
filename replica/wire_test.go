package replica

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/replicacore"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// pollOf returns the poll with which broker 3 would start a session, its log empty.
func pollOf(c *testCluster, sequence int64) *request {
	return &request{
		kind: kindFetch, from: 3, fetchID: fetchID{1, sequence}, maxBytes: 1000, maxPartitionBytes: 1000,
		partitions: []partitionRequest{{c.on(1).id, replicacore.FetchState{BrokerEpoch: 1, LastEpoch: replicacore.NoEpoch}}},
	}
}

// handle gives the leader a message, and decodes its reply.
func (c *testCluster) handle(message []byte) ([]partitionResponse, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	var reply zerocopy.Message
	defer reply.Reset()
	if err := c.brokers[1].m.Handle(ctx, message, &reply); err != nil {
		return nil, err
	}
	var sent bytes.Buffer
	_, err := reply.Send(&sent)
	require.NoError(c.t, err)
	return decodeReply(sent.Bytes())
}

func TestMalformedRequestsAreRefused(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		whole := pollOf(c, 1000).appendTo(nil)
		messages := [][]byte{append(slices.Clone(whole), 0)}
		for n := range whole {
			messages = append(messages, whole[:n])
		}
		for _, edit := range []func(*request){
			func(r *request) { r.kind = 9 },
			func(r *request) { r.maxBytes = -1 },
			func(r *request) { r.wait = -time.Second },
			func(r *request) { r.partitions[0].Start = -1 },
			func(r *request) { r.partitions[0].Start = 1 },
			func(r *request) { r.partitions[0].BrokerEpoch = 2 }, // it would shut the real follower out
		} {
			req := pollOf(c, 1000)
			edit(req)
			messages = append(messages, req.appendTo(nil))
		}
		for _, message := range messages {
			_, err := c.handle(message)
			require.ErrorIs(t, err, errMalformed, "%x", message)
		}
		require.True(t, c.append(1, AcksAll, "a").Ready())
	})
}

func TestRequestsOutOfTurnAreToldWhy(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.isolate(3)
		c.append(1, AcksAll, "a")
		ask := func(sequence int64, edit func(*request)) ([]partitionResponse, error) {
			req := pollOf(c, sequence)
			edit(req)
			return c.handle(req.appendTo(nil))
		}
		answers, err := ask(1000, func(*request) {})
		require.NoError(t, err)
		require.Len(t, answers[0].batches, len(batchOf(t, nil, "a")))

		_, err = ask(1000, func(*request) {})
		require.ErrorIs(t, err, errNoSession)
		_, err = ask(1002, func(r *request) { r.previous = 1001 })
		require.ErrorIs(t, err, errNoSession)
		_, err = ask(1003, func(r *request) { r.from = 4 })
		require.ErrorIs(t, err, errUnknownBroker)
		_, err = ask(1004, func(r *request) { r.brokerEpoch = 2 })
		require.ErrorIs(t, err, errUnknownBroker)
		_, err = c.handle([]byte{wireVersion + 1})
		require.ErrorContains(t, err, "speaks version 1")

		answers, err = ask(1005, func(r *request) { r.partitions[0].LeaderEpoch = 1 })
		require.NoError(t, err)
		require.ErrorIs(t, answers[0].leaderErr, ErrUnknownEpoch)
		answers, err = ask(1006, func(r *request) { r.partitions[0].id.partition = 9 })
		require.NoError(t, err)
		require.ErrorIs(t, answers[0].leaderErr, ErrUnknownPartition)
	})
}

func TestAFollowerWhoseBrokerEpochWentBackIsServed(t *testing.T) {
	for name, before := range map[string]int64{"to an earlier one": 9, "to the same": 1} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *testCluster) {
				c.isolate(3)
				poll := func(epoch, sequence int64) error {
					require.NoError(t, c.tell(1, func(u *brokerkit.Update) { u.Peers[3] = brokerkit.Peer{Addr: "3", Epoch: epoch} }))
					req := pollOf(c, sequence)
					req.brokerEpoch = epoch
					_, err := c.handle(req.appendTo(nil))
					return err
				}
				c.append(1, AcksAll, "a")
				require.NoError(t, poll(before, 1000))
				require.NoError(t, poll(1, 1))
			})
		})
	}
}

func TestGarbledRequestsHarmNoLog(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a", "b")
		rng := rand.New(rand.NewPCG(1, 1))
		for i := range int64(3000) {
			message := pollOf(c, 1000+i).appendTo(nil)
			message[rng.IntN(len(message))] = byte(rng.Uint32())
			_, _ = c.handle(message)
		}
		require.NoError(t, c.stop(3))
		c.start(3)
		c.heal()
		c.commit(1, "c")
		c.requireLogs("a b c", 1, 2, 3)
	})
}

func TestMalformedRepliesAreRefused(t *testing.T) {
	encode := func(a replicacore.Answer) []byte {
		e := encodeReplyHeader(statusOK, 1)
		e.partitionResponse(partitionResponse{Answer: a}, 3)
		return append(e, "abc"...)
	}
	sent := replicacore.Answer{Action: replicacore.Truncate, Start: 1, HighWatermark: 2, Shared: replicacore.EpochEnd{Epoch: 3, EndOffset: 4}, Truncations: 5}
	whole := encode(sent)
	answers, err := decodeReply(whole)
	require.NoError(t, err)
	require.Equal(t, []partitionResponse{{Answer: sent, batches: []byte("abc")}}, answers)

	replies := [][]byte{
		append(slices.Clone(whole), 0), encodeReplyHeader(9, 0), {wireVersion, 0, 0xff, 0, 0, 0}, {wireVersion, 0, 0x7f, 0, 0, 0},
		encode(replicacore.Answer{Action: 3}), encode(replicacore.Answer{Start: -1}),
	}
	for n := range whole {
		replies = append(replies, whole[:n])
	}
	for _, reply := range replies {
		_, err := decodeReply(reply)
		require.ErrorIs(t, err, errMalformed, "%x", reply)
	}
}

func TestAWrongSequenceDoesNotKeepLaterPollsFromWaiting(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.isolate(3)
		c.pass(time.Second)
		for i, kind := range []requestKind{kindProgress, kindFetch} {
			wrong := pollOf(c, 1<<40)
			wrong.kind, wrong.previous = kind, 7
			_, _ = c.handle(wrong.appendTo(nil))

			poll := pollOf(c, int64(1000+i))
			poll.partitions, poll.wait = nil, time.Second
			_, err := c.handle(poll.appendTo(nil))
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
	})
}

func TestANewerPollEndsTheOneThatWaits(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.isolate(3)
		c.pass(time.Second)
		abandoned := pollOf(c, 1000)
		abandoned.partitions, abandoned.wait = nil, time.Hour
		ended := make(chan error)
		go func() { ended <- c.brokers[1].m.Handle(t.Context(), abandoned.appendTo(nil), new(zerocopy.Message)) }()
		c.pass(time.Minute)

		_, err := c.handle(pollOf(c, 1001).appendTo(nil))
		require.NoError(t, err)
		require.NoError(t, <-ended)
	})
}
