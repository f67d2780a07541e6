package broker_test

import (
	"context"
	"encoding/binary"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/log/record"
)

// With this budget, whoever needs more than a connection's own memory waits for whoever has any.
var oneAtATime = map[string]string{"queued.max.request.bytes": "1"}

func TestAProduceThatWaitsForTheISRHasNotStalled(t *testing.T) {
	limited(t, oneAtATime, func(t *testing.T, c *brokertest.Cluster, logs *logBuffer) {
		wide := produceRequest(t, "t", "v")
		wide.Topics[0].Partitions = slices.Repeat(wide.Topics[0].Partitions, 100)
		c.MoveController(1)
		c.Cut(1, 3)
		conns := []rawConn{dialLeader(t, c), dialLeader(t, c)}
		for _, conn := range conns {
			conn.send(frame(wide, 0))
		}
		time.Sleep(2 * time.Second)
		c.Heal()
		for _, conn := range conns {
			resp := kmsg.ProduceResponse{Version: wide.Version}
			conn.receive(&resp)
			require.Zero(t, resp.Topics[0].Partitions[0].ErrorCode)
		}
		require.NotContains(t, logs.String(), "has stalled")
	})
}

func TestMembersThatWaitForTheirGroupHoldNoMemory(t *testing.T) {
	var frames sync.Map                                                 // its keys point weakly into each
	watch := func(_ context.Context, r broker.Request) broker.Verdict { //nolint:unparam // Intercept has this type
		switch req := r.Body.(type) {
		case *kmsg.JoinGroupRequest:
			frames.Store(weak.Make(&req.Protocols[0].Metadata[0]), nil)
		case *kmsg.SyncGroupRequest:
			frames.Store(weak.Make(&req.GroupAssignment[0].MemberAssignment[0]), nil)
		}
		return broker.Verdict{}
	}
	cfg := brokertest.Config{Settings: oneAtATime, Configure: func(cfg *broker.Config) { cfg.Intercept = watch }}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		waitAndHoldNothing := func() {
			time.Sleep(2 * time.Second)
			runtime.GC()
			for frame := range frames.Range {
				require.Nil(t, frame.(weak.Pointer[byte]).Value(), "a frame is in use, and no longer counted")
			}
		}
		found, err := (&kmsg.FindCoordinatorRequest{CoordinatorKey: "g"}).RequestWith(t.Context(), c.Client())
		require.NoError(t, err)
		addr := c.Addrs()[found.NodeID-1]
		join := func() rawConn {
			conn := dialRaw(t, c.Dial, addr)
			conn.send(frame(&kmsg.JoinGroupRequest{
				Version: 3, Group: "g", SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 20_000, ProtocolType: "workers",
				Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "p", Metadata: make([]byte, 30_000)}},
			}, 0))
			return conn
		}
		joined := func(conn rawConn) kmsg.JoinGroupResponse {
			resp := kmsg.JoinGroupResponse{Version: 3}
			conn.receive(&resp)
			return resp
		}
		require.Eventually(t, func() bool { return joined(join()).ErrorCode == 0 }, time.Minute, time.Second)

		// The first member never joins again, so these wait for the whole rebalance timeout.
		var leader, followers []func()
		conns := []rawConn{join(), join(), join()}
		waitAndHoldNothing()
		for _, conn := range conns {
			member := joined(conn)
			require.Zero(t, member.ErrorCode)
			send := func() {
				conn.send(frame(&kmsg.SyncGroupRequest{
					Group: "g", Generation: member.Generation, MemberID: member.MemberID,
					GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: member.MemberID, MemberAssignment: make([]byte, 30_000)}},
				}, 0))
			}
			if member.MemberID == member.LeaderID {
				leader = append(leader, send)
			} else {
				followers = append(followers, send)
			}
		}
		for _, send := range slices.Concat(followers, leader) {
			send()
			waitAndHoldNothing()
		}
		for _, conn := range conns {
			var resp kmsg.SyncGroupResponse
			conn.receive(&resp)
			require.Zero(t, resp.ErrorCode)
		}
	})
}

func TestASmallProduceNeverWaitsForMemory(t *testing.T) {
	limited(t, oneAtATime, func(t *testing.T, c *brokertest.Cluster, _ *logBuffer) {
		dialLeader(t, c).send(append(kbin.AppendInt32(nil, 1<<20), make([]byte, 10_000)...))
		synctest.Wait()
		for _, size := range []int{1000, 5000, 8000} {
			began := time.Now()
			require.Equal(t, []int16{0}, dialLeader(t, c).results(produceRequest(t, "t", strings.Repeat("v", size))))
			require.Zero(t, time.Since(began), "%d bytes", size)
		}
	})
}

// A log takes any sequence from a producer that it does not know, so it cannot keep this order itself.
func TestNoBatchOvertakesOneThatWasPutOffForALimit(t *testing.T) {
	for name, acks := range map[string]int16{"acks=all": -1, "acks=0": 0} {
		t.Run(name, func(t *testing.T) {
			limited(t, nil, func(t *testing.T, c *brokertest.Cluster, _ *logBuffer) {
				const spenders = 16 // each counts as 16 MiB
				c.CreateTopic(broker.Topic{Name: "wide", Assignment: slices.Repeat([]ids{{1}}, spenders)})
				batch := func(producer *record.Producer, size int) []byte {
					batch, err := record.AppendBatch(nil, record.BatchOptions{Codec: record.Zstd, Producer: producer}, broker.Record{Value: make([]byte, size)})
					require.NoError(t, err)
					return batch
				}
				numbered := func(sequence int32) *kmsg.ProduceRequest {
					req := produceRequest(t, "t", "")
					req.Acks, req.Topics[0].Partitions[0].Records = acks, batch(&record.Producer{ID: 7, Sequence: sequence}, 1)
					return req
				}
				first, wide, large := numbered(0), kmsg.ProduceRequestTopic{Topic: "wide"}, batch(nil, 2<<20)
				for p := range int32(spenders) {
					wide.Partitions = append(wide.Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: large})
				}
				first.Topics = slices.Insert(first.Topics, 0, wide)

				conn := dialLeader(t, c)
				conn.send(slices.Concat(frame(first, 0), frame(numbered(1), 1)))
				if acks != 0 {
					resp := kmsg.ProduceResponse{Version: first.Version}
					conn.receive(&resp)
					require.Equal(t, kerr.RequestTimedOut.Code, resp.Topics[1].Partitions[0].ErrorCode)
				}
				time.Sleep(time.Minute)
				require.Empty(t, read(t, c.Broker(1)))
				_, err := conn.Read(make([]byte, 1))
				require.ErrorIs(t, err, io.EOF)

				acks, conn = -1, dialLeader(t, c)
				require.Equal(t, []int16{0}, conn.results(numbered(0)))
				require.Equal(t, []int16{0}, conn.results(numbered(1)))
			})
		})
	}
}

func TestMoreWaitingConsumersThanTheBudgetCoversAreAllServed(t *testing.T) {
	limited(t, map[string]string{"queued.max.request.bytes": "1048576"}, func(t *testing.T, c *brokertest.Cluster, _ *logBuffer) {
		const consumers, rounds, wait = 40, 14, 500 * time.Millisecond // together they would hold 2 MiB
		fetch, failures := frame(fetchRequest(0, wait, 100), 0), make(chan error, consumers)
		began := time.Now()
		for range consumers {
			conn := dialLeader(t, c)
			go func() {
				var err error
				for range rounds {
					var size int32
					_, _ = conn.Write(fetch)
					if err = binary.Read(conn, binary.BigEndian, &size); err != nil {
						break
					}
					_, _ = io.CopyN(io.Discard, conn, int64(size))
				}
				failures <- err
			}()
			time.Sleep(time.Millisecond)
		}
		for range consumers {
			require.NoError(t, <-failures)
		}
		require.Equal(t, rounds*wait, time.Since(began).Truncate(wait), "none is held up, and none spins")
	})
}
