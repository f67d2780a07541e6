package lifecycle

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/rival"
)

const (
	killedPartitions = 100
	// killLimit is the target. It stands in the table where a peer would.
	killLimit = 2 * time.Second
	limit     = "limit"

	defaultSessionTimeout = 9 * time.Second
)

// A victim is a kind of broker to kill.
type victim struct {
	name    string
	brokers int
	// choose arranges for there to be such a broker, and returns its id.
	choose func(*testing.B, *rival.Cluster) int
}

var victims = []victim{
	{"the Raft leader and controller in one", brokers, func(b *testing.B, c *rival.Cluster) int {
		leader, _ := arrangeRoles(b, c, true)
		return leader
	}},
	{"the Raft leader", brokers, func(b *testing.B, c *rival.Cluster) int {
		leader, _ := arrangeRoles(b, c, false)
		return leader
	}},
	{"the controller", brokers, func(b *testing.B, c *rival.Cluster) int {
		_, controller := arrangeRoles(b, c, false)
		return controller
	}},
	{"another voter", brokers, func(b *testing.B, c *rival.Cluster) int {
		leader, controller := c.QuorumLeader(), controllerOf(b, c)
		id := 1
		for id == leader || id == controller {
			id++
		}
		return id
	}},
	{"a broker that is no voter", brokers + 1, func(*testing.B, *rival.Cluster) int { return brokers + 1 }},
}

// BenchmarkKill times a cluster on default settings from kill -9 of a broker until every partition
// has acknowledged a write.
func BenchmarkKill(b *testing.B) {
	for _, v := range sized(victims, victims[:1]) {
		b.Run(v.name, func(b *testing.B) {
			work := "From kill -9 of " + v.name + " until 100 partitions take writes"
			measure.Compare(b, work, measure.Contenders{
				measure.Ours: killing(b, v),
				limit:        func(*testing.B) measure.Sample { return measure.Sample{"ms": millis(killLimit)} },
			}, measure.Metric{Unit: "ms", Cost: true, Target: 1})
		})
	}
}

func killing(b *testing.B, v victim) measure.Contender {
	c := rival.Brokerkit(b, rival.Config{Brokers: v.brokers, Voters: brokers, Synced: true})
	c.CreateTopic("t", killedPartitions, brokers, nil)
	var acked []*kgo.Record
	var down int
	return func(b *testing.B) measure.Sample {
		if down != 0 {
			c.Restart(down)
		}
		down = v.choose(b, c)
		c.AwaitTopic("t")
		preferLeaders(b, c) // so that the victim leads its share
		client := connect(b, c)
		defer client.Close()
		acked = append(acked, writeToAll(b, client)...)
		took := timed(func() {
			c.Kill(down)
			acked = append(acked, writeToAll(b, client)...)
		})
		requireStored(b, c, acked)
		b.Logf("broker %d: %v", down, took)
		require.Less(b, took, defaultSessionTimeout, "the session was waited out, which a median would hide")
		return measure.Sample{"ms": millis(took)}
	}
}

// writeToAll returns once each partition has acknowledged a record.
func writeToAll(b *testing.B, client *kgo.Client) (records []*kgo.Record) {
	for p := range int32(killedPartitions) {
		records = append(records, &kgo.Record{Topic: "t", Partition: p, Value: strconv.AppendInt(nil, time.Now().UnixNano(), 10)})
	}
	require.NoError(b, client.ProduceSync(patient(b), records...).FirstErr())
	return records
}

// arrangeRoles moves Raft's leadership until the controller has it, or until it does not. It pauses
// the leader for as long as an election takes, which no session notices.
func arrangeRoles(b *testing.B, c *rival.Cluster, together bool) (leader, controller int) {
	const electionTime = time.Second
	for ctx := patient(b); ; {
		leader, controller = c.QuorumLeader(), controllerOf(b, c)
		if (leader == controller) == together {
			return leader, controller
		}
		require.NoError(b, ctx.Err(), "broker %d leads Raft, and %d is the controller", leader, controller)
		require.NoError(b, c.Process(leader).Freeze())
		time.Sleep(electionTime)
		require.NoError(b, c.Process(leader).Thaw())
	}
}

func controllerOf(b *testing.B, c *rival.Cluster) (id int) {
	client := connect(b, c)
	defer client.Close()
	require.NoError(b, c.Process(1).Await(func() error {
		md, err := kadm.NewClient(client).BrokerMetadata(patient(b))
		id = int(md.Controller)
		if err == nil && id < 1 {
			err = fmt.Errorf("the controller is %d", id)
		}
		return err
	}))
	return id
}
