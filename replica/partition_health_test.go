package replica

import (
	"context"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/replica/internal/datadir"
)

func TestADamagedLeaderAloneInTheISRServesUntilAFollowerPastTheDamageCatchesUp(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.refuseCopies()
		c.isolate(3)
		c.commit(1, "first")
		c.isolate(2, 3)
		c.commit(1, "second")
		c.scribble(1, firstSegment, "first", 0)
		c.isolate(2)
		c.pass(time.Minute)
		require.ErrorIs(t, c.on(1).Status().Err, log.ErrCorrupt)
		require.Empty(t, c.reported(1))
		c.commit(1, "third")

		c.heal()
		c.pass(repairTick)
		require.Equal(t, ids{1, 2}, c.isr())
		require.Equal(t, lost, c.reported(1))
		c.elect(2)
		c.requireLogs("first second third", 1, 2, 3)
	})
}

func TestAReadThatMeetsDamageOrAFailingDiskDeposesALeaderThatHasAnHeir(t *testing.T) {
	lastError := func(records func(func(record.Record, error) bool)) (last error) {
		for _, err := range records {
			last = err
		}
		return last
	}
	reads := map[string]func(*Partition) error{
		"a fetch": func(p *Partition) error {
			_, err := p.Read(ReadRequest{MaxBytes: 1 << 20, LeaderEpoch: AnyEpoch, LastFetchedEpoch: AnyEpoch})
			return err
		},
		"a search": func(p *Partition) error { _, err := p.FindTime(AnyEpoch, time.Unix(1, 0)); return err },
		"a replay": func(p *Partition) error { return lastError(p.Journal(AnyEpoch).Replay(context.Background())) },
	}
	for name, read := range reads {
		for _, status := range []brokerkit.ReplicaStatus{brokerkit.ReplicaLost, brokerkit.ReplicaFailed} {
			for _, alone := range []bool{false, true} {
				inCluster(t, func(t *testing.T, c *testCluster) {
					c.commit(1, "first")
					if alone {
						c.isolate(1)
						c.elect(1)
					}
					if status == brokerkit.ReplicaLost {
						c.refuseCopies()
						c.scribble(1, firstSegment, "first", -59) // its length
					} else {
						c.fail(1, vfs.OpRead, syscall.EIO)
					}
					require.ErrorIs(t, read(c.on(1)), ErrStorage, name)
					c.pass(time.Second)
					if require.Equal(t, alone, c.on(1).Status().Leading, name); !alone {
						require.Equal(t, []brokerkit.ReplicaStatus{status}, c.reported(1), name)
					}
				})
			}
		}
	}
}

func TestALogThatFindsNoRoomIsCreatedOnceThereIsSome(t *testing.T) {
	for _, id := range (ids{1, 3}) { // the leader, then a follower
		for room := int64(0); room < 400; room += 40 {
			inCluster(t, func(t *testing.T, c *testCluster) {
				disk := c.brokers[id].disk
				disk.SetCapacity(disk.Used() + room)
				c.create(1)
				c.pass(time.Minute)
				disk.SetCapacity(-1)
				c.pass(5 * time.Second)
				c.commit(1, "a")
				c.requireLogs("a", 1, 2, 3)
				require.Empty(t, c.reported(id))
				require.Len(t, c.files(id, "*-stray"), 1, "only the earlier topic's log")
			})
		}
	}
}

func TestALostLogThatFindsNoRoomIsRefilledOnceThereIsSome(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "first")
		require.NoError(t, c.stop(3))
		disk := c.brokers[3].disk
		removeFromLog(t, disk, func(name string) bool { return name == datadir.PartitionMetadataFile })
		c.start(3)
		disk.SetCapacity(disk.Used())
		c.pass(2 * spaceCheckInterval)
		c.elect(1, 2)
		c.pass(time.Minute)
		require.ErrorIs(t, c.on(3).Status().Err, syscall.ENOSPC)
		disk.SetCapacity(-1)
		c.pass(5 * time.Second)
		c.requireLogs("first", 1, 2, 3)
		require.Len(t, c.files(3, "*-stray"), 1)
	})
}

func TestALogThatIsLostAtStartClaimsOnlyWhatARepairCanReach(t *testing.T) {
	for want, harm := range map[int64]func(*testCluster){
		3: func(c *testCluster) { c.scribble(3, firstSegment, "first", -52) }, // so that its epoch is unknown
		0: func(c *testCluster) { require.NoError(c.t, c.brokers[3].disk.Remove(firstSegment)) },
	} {
		inCluster(t, func(t *testing.T, c *testCluster) {
			for _, value := range []string{"first", "second", "third"} {
				c.elect(1, 2, 3)
				c.commit(1, value)
			}
			c.pass(pastCheckpoint)
			c.brokers[3].disk = c.brokers[3].disk.Crash()
			_ = c.stop(3)
			harm(c)
			c.start(3)
			c.elect(3)
			require.ErrorIs(t, c.on(3).Status().Err, log.ErrCorrupt)
			require.Equal(t, want, c.on(3).Status().HighWatermark)
		})
	}
}

// Broker 1 has a tail from epoch 0 that was never committed. Broker 3 learns its epochs
// from a log in which compaction has emptied the batches that took those offsets.
func TestAReplicaRefilledFromACompactedLogKnowsWhereAnotherDiverges(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		put := func(id brokerkit.BrokerID, key, value string) {
			batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now()}, record.Record{Key: []byte(key), Value: []byte(value)})
			require.NoError(t, err)
			_, err = c.on(id).Append(batch, AppendOptions{})
			require.NoError(t, err)
			c.pass(time.Second)
		}
		c.set("cleanup.policy", "compact")
		put(1, "a", "kept")
		c.isolate(1, 3)
		put(1, "b", "uncommitted")
		c.elect(2)
		put(2, "c", "replaced")
		put(2, "c", "latest")
		require.NoError(t, c.on(2).log.Roll())
		require.NoError(t, c.on(2).log.Clean(t.Context()))
		c.locked(func() { c.deaf = ids{1} })
		c.isolate(1)
		c.pass(5 * time.Second)
		c.elect(3, 2)
		c.change(func() { c.deaf = nil })
		c.heal()
		c.requireLogs("kept latest", 2, 3, 1)
	})
}

func TestAReplicaRefilledFromACompactedLogRecognisesEveryBatchThatMayBeRetried(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		send := func(to brokerkit.BrokerID, sequence int32) Pending {
			opts := record.BatchOptions{DefaultTime: time.Now(), Producer: &record.Producer{ID: 7, Sequence: sequence}}
			batch, err := record.AppendBatch(nil, opts, record.Record{Key: []byte("k"), Value: []byte("v")})
			require.NoError(t, err)
			pending, err := c.on(to).Append(batch, AppendOptions{})
			require.NoError(t, err)
			require.NoError(t, wait(pending))
			return pending
		}
		c.set("cleanup.policy", "compact")
		c.isolate(3)
		for sequence := range int32(8) {
			send(1, sequence)
		}
		require.NoError(t, c.on(1).log.Roll())
		require.NoError(t, c.on(1).log.Clean(t.Context()))
		c.heal()
		c.elect(3, 1, 2)
		for sequence := int32(3); sequence < 8; sequence++ {
			require.Equal(t, int64(sequence), send(3, sequence).First)
		}
	})
}

func TestALeaderThatMayHaveBeenReplacedDoesNotCallAProducerOutOfOrder(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		send := func(to brokerkit.BrokerID, sequence int32) error {
			_, err := c.on(to).Append(batchOf(t, &record.Producer{ID: 7, Sequence: sequence}, "v"), AppendOptions{})
			c.pass(2 * time.Second)
			return err
		}
		require.NoError(t, send(1, 0))
		c.locked(func() { c.deaf = ids{1} })
		c.elect(2, 3)
		require.NoError(t, send(2, 1))
		require.ErrorIs(t, send(1, 2), ErrNotLeader)
		require.ErrorIs(t, send(2, 3), log.ErrOutOfOrderSequence)
	})
}

func TestALeaderThatHasJustBeenReplacedDoesNotCallAProducerOutOfOrder(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		send := func(to brokerkit.BrokerID, sequence int32) error {
			_, err := c.on(to).Append(batchOf(t, &record.Producer{ID: 7, Sequence: sequence}, "v"), AppendOptions{})
			synctest.Wait()
			return err
		}
		require.NoError(t, send(1, 0))
		c.commit(1, "a")
		// Both followers fetched from it a moment ago, and cannot tell it that they have stopped.
		c.locked(func() {
			c.deaf, c.cut = ids{1}, ids{1}
			c.electLocked(ids{2, 3}, false)
		})
		c.publish()
		require.NoError(t, send(2, 1))
		require.True(t, c.on(1).Status().Leading)
		require.ErrorIs(t, send(1, 2), ErrNotLeader)
	})
}
