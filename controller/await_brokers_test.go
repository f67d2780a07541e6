package controller_test

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

const slowBroker brokerkit.BrokerID = 3

// delayDeltas holds each change for that long on its way to slowBroker.
func (c cluster) delayDeltas(delay time.Duration) {
	c.Intercept(func(_ context.Context, from brokerkit.BrokerID, _ []byte, deliver func() ([]byte, error)) ([]byte, error) {
		answer, err := deliver()
		if from == slowBroker && bytes.Contains(answer, []byte(`"deltas"`)) {
			time.Sleep(delay)
		}
		return answer, err
	})
	time.Sleep(3 * time.Second) // for the poll that is open to end
}

func (c cluster) slowBrokerHas(name string) bool {
	_, ok := c.Broker(slowBroker).Metadata().Topic(name)
	return ok
}

// timeToCreate creates a topic on broker 1 through broker 2.
func (c cluster) timeToCreate(name string) time.Duration {
	began := time.Now()
	c.create(2, name, ids{1})
	return time.Since(began)
}

func TestAChangeShowsOnEveryBrokerWhenItsCallReturns(t *testing.T) {
	inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
		c.delayDeltas(300 * time.Millisecond)
		for _, via := range (ids{1, 2}) {
			c.create(via, "t", ids{1})
			require.True(t, c.slowBrokerHas("t"))

			errs, err := c.Broker(via).AlterSettings(c.Context(), []controller.SettingsChange{
				{Topic: "t", Edits: []controller.Edit{{Name: "retention.ms", Value: "5"}}},
			}, controller.AdminOptions{})
			require.NoError(t, err)
			require.NoError(t, errs[0])
			topic, _ := c.Broker(slowBroker).Metadata().Topic("t")
			require.Equal(t, "5", topic.Settings["retention.ms"])

			results, err := c.Broker(via).DeleteTopics(c.Context(), []controller.TopicRef{{Name: "t"}})
			require.NoError(t, err)
			require.NoError(t, results[0].Err)
			require.False(t, c.slowBrokerHas("t"))
		}
	})
}

func TestASlowBrokerDelaysOneCallUntilItIsHeardFromAgain(t *testing.T) {
	inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
		c.delayDeltas(3 * time.Second)
		require.Equal(t, time.Second, c.timeToCreate("a"))
		require.False(t, c.slowBrokerHas("a"))
		require.Zero(t, c.timeToCreate("b"))

		c.delayDeltas(300 * time.Millisecond)
		c.rest()
		c.create(2, "c", ids{1})
		require.True(t, c.slowBrokerHas("c"))
	})
}

func TestWaitingForOtherBrokersLeavesTheCallerTime(t *testing.T) {
	inCluster(t, ids{1, 2, 3}, func(t *testing.T, c cluster) {
		c.Broker(3).Crash()
		synctest.Wait()
		ctx, cancel := context.WithTimeout(c.Context(), 200*time.Millisecond)
		defer cancel()
		results, err := c.Broker(2).CreateTopics(ctx, []controller.TopicSpec{{Name: "t", Assignment: []ids{{1}}}}, controller.AdminOptions{})
		require.NoError(t, err)
		require.NoError(t, results[0].Err)
		require.NoError(t, ctx.Err())
	})
}
