package controller_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/internal/testing/fakecluster"
)

const sessionTimeout = 9 * time.Second

type ids = []brokerkit.BrokerID

var t0 = brokerkit.TopicPartition{Topic: "t"}

type cluster struct {
	*fakecluster.Cluster
	t     *testing.T
	store *local.Store
}

// inCluster runs test in a bubble, which also fails it if a goroutine is left. The
// first of the brokers is the controller.
func inCluster(t *testing.T, brokers ids, test func(t *testing.T, c cluster)) {
	synctest.Test(t, func(t *testing.T) {
		store := local.New()
		c := cluster{fakecluster.New(t, store), t, store}
		c.Start(brokers...)
		synctest.Wait()
		test(t, c)
	})
}

func (c cluster) create(via brokerkit.BrokerID, name string, assignment ...ids) brokerkit.TopicID {
	c.t.Helper()
	results, err := c.Broker(via).CreateTopics(c.Context(), []controller.TopicSpec{{Name: name, Assignment: assignment}}, controller.AdminOptions{})
	require.NoError(c.t, err)
	require.NoError(c.t, results[0].Err)
	return results[0].ID
}

// move reassigns t-0 through broker 3.
func (c cluster) move(to ...brokerkit.BrokerID) error {
	c.t.Helper()
	errs, err := c.Broker(3).Reassign(c.Context(), []controller.Reassignment{{TopicPartition: t0, Replicas: to}})
	require.NoError(c.t, err)
	return errs[0]
}

func (c cluster) stop(id brokerkit.BrokerID) { require.NoError(c.t, c.Broker(id).Close()) }

func (c cluster) get(key string) controller.Entry {
	c.t.Helper()
	entries, err := c.store.Get(c.Context(), key)
	require.NoError(c.t, err)
	return entries[0]
}

// byHand writes to the store as a person would, and lets the cluster come to rest.
func (c cluster) byHand(w controller.Write) {
	c.t.Helper()
	_, err := c.store.Commit(c.Context(), controller.Txn{Then: []controller.Write{w}})
	require.NoError(c.t, err)
	c.rest()
}

func (c cluster) put(key, value string) {
	c.t.Helper()
	c.byHand(controller.Write{Key: key, Value: []byte(value)})
}

// rest lets every pause between tries run out.
func (c cluster) rest() {
	time.Sleep(time.Second)
	synctest.Wait()
}

func (c cluster) awaitBrokers(want ...brokerkit.BrokerID) {
	c.t.Helper()
	c.Await(fmt.Sprint(want), func(m *controller.Metadata) string {
		var live ids
		for _, b := range m.Brokers {
			live = append(live, b.ID)
		}
		return fmt.Sprint(live)
	})
}

func (c cluster) state(on brokerkit.BrokerID) brokerkit.PartitionState {
	s, _ := c.Broker(on).Metadata().Partition(t0)
	return s
}
