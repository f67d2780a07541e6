package replica

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// refillAfterRetention has producer 7 write a batch, lets retention delete it, and gives
// broker 3 an empty disk. It returns the batch.
func refillAfterRetention(t *testing.T, c *testCluster, beforeStart func()) []byte {
	batch := batchOf(t, &record.Producer{ID: 7}, "a")
	pending, err := c.on(1).Append(batch, AppendOptions{})
	require.NoError(t, err)
	require.NoError(t, wait(pending))
	require.NoError(t, c.stop(3))
	c.elect(1, 2)
	c.set("retention.ms", "1000")
	c.pass(6 * time.Minute)
	require.EqualValues(t, 1, c.on(1).Status().Start)

	beforeStart()
	c.brokers[3].disk = vfs.NewMem()
	c.start(3)
	c.heal()
	return batch
}

// isProducersReply relies on the other replies being longer, or of another status.
func isProducersReply(reply []byte) bool {
	_, err := decodeReply(reply)
	return err != nil && replyStatus(reply[1]) == statusOK
}

func TestARefilledFollowerRecognisesTheRetryOfADeletedBatch(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		batch := refillAfterRetention(t, c, func() {})
		require.Equal(t, ids{1, 2, 3}, c.isr())
		c.cutPower(3)
		c.start(3)
		c.elect(3, 1, 2)

		retry, err := c.on(3).Append(batch, AppendOptions{})
		require.NoError(t, err)
		require.NoError(t, wait(retry))
		require.Equal(t, []any{true, int64(0)}, []any{retry.Duplicate, retry.First})
		c.requireLogs("", 1, 2, 3)
	})
}

func TestAFollowerJoinsTheISROnlyOnceItHasTheProducers(t *testing.T) {
	for name, leader := range map[string]struct {
		reply []byte
		isr   ids
	}{
		"the reply is lost":                     {nil, ids{1, 2}},
		"the reply is damaged":                  {[]byte{wireVersion, uint8(statusOK), 0, 1, 2, 3}, ids{1, 2}},
		"the leader's release has none to send": {encodeReplyHeader(statusBadVersion, 0), ids{1, 2, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *testCluster) {
				asked := 0
				tamper := func(reply []byte) []byte {
					if !isProducersReply(reply) {
						return reply
					}
					c.locked(func() { asked++ })
					return leader.reply
				}
				refillAfterRetention(t, c, func() { c.locked(func() { c.tamper = tamper }) })
				require.Equal(t, leader.isr, c.isr())
				c.locked(func() {
					c.tamper = nil
					require.Positive(t, asked)
				})
				c.heal()
				require.Equal(t, ids{1, 2, 3}, c.isr())
			})
		})
	}
}
