package replica

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/record"
)

func TestLogsThatDivergedOverSeveralEpochsEndUpIdentical(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		c.isolate(1, 2, 3)
		for i, value := range []string{"b", "x", "c", "y", "d"} {
			id := brokerkit.BrokerID(1 + i%2)
			c.change(func() { c.electLocked(ids{id}, true) })
			c.commit(id, value)
		}
		c.heal()
		c.requireLogs("a b c d", 1, 2, 3)
		require.Equal(t, ids{1, 2, 3}, c.isr())
	})
}

func TestAFollowerBehindTheLeadersStartResetsEvenToTheMiddleOfABatch(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		c.isolate(3)
		require.NoError(t, wait(c.append(1, AcksAll, "b", "c", "d")))
		_, err := c.on(1).DeleteBefore(t.Context(), 3)
		require.NoError(t, err)
		c.heal()
		c.requireLogs("d", 1, 2, 3)
		s := c.on(3).Status()
		require.Equal(t, []int64{3, 4, 4}, []int64{s.Start, s.HighWatermark, s.End})
		require.Equal(t, ids{1, 2, 3}, c.isr())
	})
}

func TestManyPartitionsShareASessionAndNoneStarves(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.create(50)
		c.isolate(3)
		var pendings []Pending
		for _, p := range c.brokers[1].m.Partitions() {
			for range 3 {
				pending, err := p.Append(batchOf(t, nil, strings.Repeat("x", 5000)), AppendOptions{})
				require.NoError(t, err)
				pendings = append(pendings, pending)
			}
		}
		c.heal()
		require.Len(t, pendings, 150)
		for _, pending := range pendings {
			require.True(t, pending.Ready())
			require.NoError(t, wait(pending))
		}
	})
}

func TestAFollowerThatHearsOfAnElectionFirstIsServedOnceItsLeaderDoes(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.locked(func() { c.deaf = ids{2} })
		c.elect(2, 1, 3)
		require.NoError(t, c.tell(2, func(*brokerkit.Update) {}))
		require.True(t, c.append(2, AcksAll, "a").Ready())
	})
}

func TestAFollowerWritesNothingThatWasSpoiledOnTheWay(t *testing.T) {
	for name, spoil := range map[string]func(reply []byte, batch record.Batch) []byte{
		"a flipped bit":       func(reply []byte, batch record.Batch) []byte { batch[len(batch)-2]++; return reply },
		"a later epoch":       func(reply []byte, batch record.Batch) []byte { batch.SetLeaderEpoch(1); return reply },
		"a reply cut short":   func(reply []byte, _ record.Batch) []byte { return reply[:len(reply)-1] },
		"an unknown version":  func(reply []byte, _ record.Batch) []byte { reply[0]++; return reply },
		"something else":      func([]byte, record.Batch) []byte { return []byte("HTTP/1.1 400 Bad Request") },
		"nothing":             func([]byte, record.Batch) []byte { return nil },
		"an offset it passed": func(reply []byte, batch record.Batch) []byte { batch.SetBaseOffset(0); return reply },
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *testCluster) {
				c.commit(1, "a")
				size := len(batchOf(t, nil, "target"))
				c.locked(func() {
					c.tamper = func(reply []byte) []byte {
						if !bytes.Contains(reply, []byte("target")) {
							return reply
						}
						return spoil(reply, reply[len(reply)-size:])
					}
				})
				pending := c.append(1, AcksAll, "target")
				c.pass(maxLag / 2)
				c.requireLogs("a", 2, 3)
				require.True(t, c.on(1).Status().Leading, "its own copy is sound")

				c.locked(func() { c.tamper = nil })
				require.NoError(t, wait(pending))
				c.requireLogs("a target", 1, 2, 3)
			})
		})
	}
}

type silentTransport struct {
	Transport
	hang chan struct{}
}

func (s silentTransport) RoundTrip(ctx context.Context, addr string, req []byte) ([]byte, error) {
	if requestKind(req[1]) == kindFetch {
		select {
		case <-s.hang:
			<-ctx.Done()
			return nil, ctx.Err()
		default:
		}
	}
	return s.Transport.RoundTrip(ctx, addr, req)
}

func TestAFollowerGivesUpOnALinkThatDiedSilently(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		require.NoError(t, c.stop(3))
		b, hang := c.brokers[3], make(chan struct{}, 1)
		cfg := b.config()
		cfg.Transport = silentTransport{b, hang}
		m, err := Open(cfg)
		require.NoError(t, err)
		c.change(func() { b.m, b.epoch = m, b.epoch+1 })
		hang <- struct{}{}
		c.pass(time.Second)
		require.Empty(t, hang)
		c.commit(1, "a")
		require.Zero(t, c.states[0].PartitionEpoch, "it never left the ISR")
	})
}

func TestThrottlesSlowOnlyReplicasOutsideTheISR(t *testing.T) {
	for _, side := range []string{"leader", "follower"} {
		t.Run(side, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *testCluster) {
				const batches, size, rate = 100, 4000, 10_000
				c.change(func() {
					c.settings[side+".replication.throttled.replicas"] = "*"
					c.dynamic[side+".replication.throttled.rate"] = "10000"
				})
				c.isolate(3)
				c.elect(1, 2)
				for range batches {
					require.True(t, c.append(1, AcksAll, strings.Repeat("x", size)).Ready())
				}
				c.isolate()
				c.pass(20 * time.Second)
				require.InEpsilon(t, 20*rate, c.on(3).Status().Size, 0.15)
				require.Equal(t, ids{1, 2}, c.isr())

				c.change(func() { clear(c.dynamic) })
				c.pass(time.Second)
				require.Equal(t, ids{1, 2, 3}, c.isr())
			})
		})
	}
}
