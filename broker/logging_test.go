package broker_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

func TestTheLogSaysWhyPartitionsChangeAndDoesNotFlood(t *testing.T) {
	var logged logBuffer
	cfg := brokertest.Config{Configure: func(cfg *broker.Config) { cfg.Logger = slog.New(slog.NewTextHandler(&logged, nil)) }}
	inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
		c.MoveController(2)
		c.Hold(3)
		// Through broker 1, which can get no producer id once it is cut off.
		_, err := c.Broker(1).Produce(t.Context(), "t", valued("committed")...)
		require.NoError(t, err)
		require.Regexp(t, `"asking to shrink the ISR" .*reason="follower lags" partition=t-0 follower=3 .*leader_end=1 behind_for=30s
.*"changed the ISR" .*reason="leader asked" partition=t-0 .*isr="\[1 2\]" former_isr="\[1 2 3\]"`, logged.take())

		c.Heal()
		c.WaitISR("t", 0)
		c.Isolate(1)
		go c.Broker(1).Produce(t.Context(), "t", valued("cut")...) //nolint:errcheck // only its first try matters
		c.WaitISR("t", 0, 2, 3)
		c.Heal()
		c.WaitISR("t", 0)
		require.Regexp(t, `"elected a leader" .*reason="broker died" partition=t-0 about_broker=1 leader=2 former_leader=1 (?s:.*)`+
			`"cut a log to match its leader's" .*reason="log diverges from the leader's" partition=t-0 end=1 former_end=2`, logged.take())

		c.CreateTopic(broker.Topic{Name: "many", Partitions: 300})
		c.Crash(3)
		time.Sleep(time.Minute)
		text := logged.take()
		require.Contains(t, text, `kind="elected a leader" reason="broker died" count=8`)
		require.Less(t, strings.Count(text, "\n"), 60)
	})
}
