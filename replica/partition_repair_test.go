package replica

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// Where a batch has its fields.
const inOffset, inLength, inEpoch, inChecksum, inValue = 7, 11, 15, 18, 67

// flip damages a byte of the batch that begins at an offset of t-0, in its first segment.
func (c *testCluster) flip(id brokerkit.BrokerID, offset int64, at int) {
	c.t.Helper()
	disk := c.brokers[id].disk
	data, err := vfs.ReadFile(disk, firstSegment)
	require.NoError(c.t, err)
	position := 0
	for record.Batch(data[position:]).BaseOffset() != offset {
		position += record.Batch(data[position:]).Size()
	}
	f, err := disk.Open(firstSegment, os.O_RDWR)
	require.NoError(c.t, err)
	_, err = f.WriteAt([]byte{data[position+at] ^ 4}, int64(position+at))
	require.NoError(c.t, errors.Join(err, f.Sync(), f.Close()))
}

// replayed reads broker 1 as a coordinator does.
func (c *testCluster) replayed() (string, error) {
	var values []string
	for rec, err := range c.on(1).Journal(AnyEpoch).Replay(context.Background()) {
		if err != nil {
			return strings.Join(values, " "), err
		}
		values = append(values, string(rec.Value))
	}
	return strings.Join(values, " "), nil
}

func (c *testCluster) requireRepaired(want string, repairs ...int64) {
	c.t.Helper()
	for i, n := range repairs {
		id := brokerkit.BrokerID(i + 1)
		stats := c.brokers[id].m.Stats().Damage
		require.Equal(c.t, []int64{n, n, 0}, []int64{stats.Found, stats.Repaired, stats.Remaining}, "broker %d", id)
		require.NotContains(c.t, c.reported(id), brokerkit.ReplicaLost)
		require.Empty(c.t, c.files(id, "*-stray"))
	}
	c.requireLogs(want, 1, 2, 3)
	require.Equal(c.t, ids{1, 2, 3}, c.isr())
}

func TestEveryReplicaDamagedInADifferentBatchHealsWithNoReader(t *testing.T) {
	for _, at := range []int{inOffset, inLength, inEpoch, inChecksum, inValue} {
		for _, how := range []string{"running", "stopped", "killed"} {
			t.Run(fmt.Sprint(how, " byte ", at), func(t *testing.T) {
				inCluster(t, func(_ *testing.T, c *testCluster) {
					c.commit(1, "a", "b", "c", "d", "e", "f")
					c.pass(pastCheckpoint)
					for id := range c.brokers {
						if how == "killed" {
							c.brokers[id].disk = c.brokers[id].disk.Crash()
						}
						if how != "running" {
							_ = c.stop(id)
						}
						c.flip(id, int64(id), at)
					}
					if how != "running" {
						for id := range c.brokers {
							c.start(id)
						}
						c.elect(1, 2, 3)
					}
					c.pass(scrubDelay + 5*time.Second)
					c.requireRepaired("a b c d e f", 1, 1, 1)
				})
			})
		}
	}
}

func TestAReaderWaitsForACopyFromOutsideTheISR(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a", "b", "c")
		c.pass(2 * scrubDelay)
		c.isolate(3)
		c.commit(1, "d")
		require.Equal(t, ids{1, 2}, c.isr())
		c.flip(1, 1, inValue)
		c.flip(2, 1, inOffset)

		_, err := c.on(1).Read(ReadRequest{Offset: 1, MaxBytes: 1 << 20, LeaderEpoch: AnyEpoch, LastFetchedEpoch: AnyEpoch})
		require.ErrorIs(t, err, ErrRepairing)
		time.AfterFunc(5*time.Second, func() { c.isolate() })
		values, err := c.replayed()
		require.NoError(t, err)
		require.Equal(t, "a b c d", values)
		c.heal()
		c.requireRepaired("a b c d", 1, 1, 0)
	})
}

func TestWithNoSoundCopyReadersAreToldTheOffsetsAndTheRestIsServed(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a", "b", "c")
		for id := range c.brokers {
			c.flip(id, 1, inLength)
		}
		c.isolate(3)
		values, err := c.replayed()
		require.Equal(t, "a", values)
		require.ErrorIs(t, err, log.ErrCorrupt)
		require.NotErrorIs(t, err, ErrNoSoundCopy, "broker 3 may have one")
		c.heal()
		c.pass(retryUnrepaired)

		for range 2 {
			_, err = c.replayed()
			require.ErrorIs(t, err, ErrNoSoundCopy)
			damage, _ := errors.AsType[*log.CorruptError](err)
			require.Equal(t, log.Span{From: 1, To: 2}, damage.Offsets)
			require.ErrorContains(t, c.on(1).Status().Err, "offsets 1 to 1")
			require.Equal(t, "c", consume(t, c.on(1), 2))
			require.NoError(t, c.stop(1))
			c.start(1)
			c.elect(1, 2, 3)
			c.pass(2 * time.Second)
		}
		c.commit(1, "d")
		require.Equal(t, "c d", consume(t, c.on(1), 2))
		require.Equal(t, ids{1, 2, 3}, c.isr())
	})
}

// Broker 3 has another record at the offset, from an epoch whose end was never committed.
func TestACopyFromAnotherHistoryIsNotUsed(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		c.elect(3, 1, 2)
		c.change(func() { c.cut, c.deaf = ids{3}, ids{3} })
		c.append(3, AcksLeader, "x")
		c.elect(1, 2)
		c.commit(1, "b", "c")
		c.flip(1, 1, inValue)
		c.flip(2, 1, inValue)
		c.isolate()
		_, err := c.replayed()
		require.ErrorIs(t, err, ErrNoSoundCopy)
		require.EqualValues(t, 2, c.on(3).Status().End)
	})
}

func TestALeaderWhoseUncommittedBatchIsDamagedMakesWay(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		c.isolate(1)
		c.pass(time.Second)
		pending := c.append(1, AcksAll, "b")
		c.flip(1, 1, inValue)
		c.heal()
		require.Error(t, wait(pending))
		require.Equal(t, lost, c.reported(1))
		c.elect(2, 3)
		c.requireLogs("a", 1, 2, 3)
	})
}

func TestAFollowerTakesNoFlippedOffsetFromTheTail(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.isolate(3)
		c.commit(1, "a", "b")
		c.flip(1, 1, inOffset)
		var ends []int64
		c.brokers[3].disk.Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpSync && holdsRecords(call) {
				ends = append(ends, c.on(3).Status().End)
			}
			return nil
		})
		c.heal()
		require.EqualValues(t, 2, slices.Max(ends))
		c.requireRepaired("a b", 1, 0, 0)
	})
}

func TestARetryIsRecognisedOnceTheBatchThatALogOpenedWithoutIsRepaired(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		send := func() (Pending, error) {
			return c.on(1).Append(batchOf(t, &record.Producer{ID: 7}, "a"), AppendOptions{})
		}
		_, err := send()
		require.NoError(t, err)
		c.pass(10 * time.Second)
		c.brokers[1].disk = c.brokers[1].disk.Crash()
		_ = c.stop(1)
		c.flip(1, 0, inValue)
		c.isolate(1)
		c.start(1)
		c.elect(1, 2, 3)
		for _, pause := range []time.Duration{0, 5 * time.Minute} { // as long as librdkafka retries
			c.pass(pause)
			_, err = send()
			require.ErrorIs(t, err, ErrRepairing)
		}
		c.heal()
		c.pass(retryUnrepaired)
		again, err := send()
		require.NoError(t, err)
		require.True(t, again.Duplicate)
	})
}

func TestReplicasThatHaveCompactedDifferentlyRepairEachOther(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.set("cleanup.policy", "compact")
		for _, pair := range []string{"a1", "b1", "c1", "b2"} {
			batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now()}, record.Record{Key: []byte(pair[:1]), Value: []byte(pair)})
			require.NoError(t, err)
			_, err = c.on(1).Append(batch, AppendOptions{})
			require.NoError(t, err)
		}
		c.pass(time.Second)
		c.flip(1, 1, inValue)
		for id := brokerkit.BrokerID(3); id > 0; id-- {
			require.NoError(t, c.on(id).log.Roll())
			require.Equal(t, id == 1, errors.Is(c.on(id).log.Clean(t.Context()), log.ErrCorrupt))
		}
		c.pass(time.Second)
		c.flip(2, 2, inOffset)
		c.pass(scrubDelay)
		c.requireRepaired("a1 c1 b2", 1, 1, 0)
	})
}

// refuseCopies answers each request for a copy as the last release does.
func (c *testCluster) refuseCopies() {
	c.locked(func() {
		c.tamper = func(reply []byte) []byte {
			if _, err := decodeReply(reply); errors.Is(err, errMalformed) {
				return encodeReplyHeader(statusBadVersion, 0)
			}
			return reply
		}
	})
}

func TestAFollowerOfAnEarlierReleasePollsForItsCopy(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *testCluster) {
		c.refuseCopies()
		c.commit(1, "a", "b", "c")
		c.flip(2, 0, inOffset)
		c.flip(3, 2, inValue)
		c.pass(scrubDelay)
		c.commit(1, "d")
		c.requireRepaired("a b c d", 0, 1, 1)
	})
}

func TestTheScrubKeepsToItsRateAndGoesOnAfterARestart(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		value := strings.Repeat("v", 1<<19)
		for range 12 {
			c.commit(1, value)
		}
		c.flip(3, 11, inValue)
		var scrubbed int64
		for run := 0; ; run++ {
			require.NoError(t, c.stop(3))
			cfg := c.brokers[3].config()
			cfg.Settings["log.scrub.bytes.per.second"] = "100000"
			m, err := Open(cfg)
			require.NoError(t, err)
			c.locked(func() { c.brokers[3].m, c.brokers[3].epoch = m, c.brokers[3].epoch+1 })
			c.elect(1, 2, 3)
			c.pass(scrubDelay + 15*time.Second)
			stats := m.Stats().Damage
			require.Less(t, stats.ScrubbedBytes, int64(16*100000+scrubChunk))
			scrubbed += stats.ScrubbedBytes
			if stats.Repaired > 0 {
				require.Greater(t, run, 1)
				break
			}
			require.Less(t, run, 4)
		}
		require.Less(t, scrubbed, int64(13*len(value)), "nothing is read twice")
	})
}

func TestTheScrubWaitsOutItsIntervalWhateverItsFileHolds(t *testing.T) {
	for _, text := range []string{"", "garbage", "9000000000000000000 \"\" 0 0\n", "0 \"zz\" 0 -5\n"} {
		inCluster(t, func(t *testing.T, c *testCluster) {
			require.NoError(t, vfs.ReplaceFile(c.brokers[1].disk, filepath.Join(dataDir, scrubFile), []byte(text)))
			c.commit(1, "a")
			c.pass(time.Hour + 2*scrubDelay)
			require.Contains(t, []int64{1, 2}, c.brokers[1].m.Stats().Damage.ScrubPasses)
		})
	}
}

// commitPages commits five batches, each a little over a page long.
func (c *testCluster) commitPages() (all string) {
	var values []string
	for _, letter := range strings.Split("abcde", "") {
		values = append(values, strings.Repeat(letter, 4096))
		c.commit(1, values[len(values)-1])
	}
	return strings.Join(values, " ")
}

func TestUnreadableSectorsHealOnLeadersAndFollowers(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		want := c.commitPages()
		require.NoError(t, c.brokers[1].disk.FailSector(firstSegment, 4096))
		require.NoError(t, c.brokers[2].disk.FailSector(firstSegment, 3*4096))
		values, err := c.replayed()
		require.NoError(t, err)
		require.Equal(t, want, values)
		c.pass(scrubDelay + 5*time.Second)
		c.requireRepaired(want, 1, 1, 0)
	})
}

func TestASectorThatNoReplicaCanReadIsNamedByItsOffsets(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commitPages()
		for _, b := range c.brokers {
			require.NoError(t, b.disk.FailSector(firstSegment, 2*4096))
		}
		_, err := c.replayed()
		require.ErrorIs(t, err, ErrNoSoundCopy)
		require.ErrorContains(t, err, "cannot read bytes 8192 to 12287")
		require.ErrorContains(t, err, "offsets 1 to 2")
		require.True(t, c.on(1).Status().Leading)
	})
}

func TestALeaderWhoseDiskTakesNoRepairGoesOffline(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commitPages()
		require.NoError(t, c.on(1).log.Roll())
		require.NoError(t, c.brokers[1].disk.FailSector(firstSegment, 4096))
		c.brokers[1].disk.Intercept(func(call vfs.Call) error {
			if call.Op == vfs.OpWrite && strings.Contains(call.Name, ".log") {
				return syscall.EIO
			}
			return nil
		})
		c.pass(scrubDelay + 5*time.Second)
		require.Equal(t, failed, c.reported(1))
	})
}

func TestAReplicaRefillsRatherThanTakeACopyThatLacksATombstone(t *testing.T) {
	for _, damaged := range (ids{1, 3}) {
		inCluster(t, func(t *testing.T, c *testCluster) {
			c.set("cleanup.policy", "compact")
			c.set("delete.retention.ms", "1000")
			for _, rec := range []record.Record{{Key: []byte("a"), Value: []byte("kept")}, {Key: []byte("k"), Value: []byte("deleted")}, {Key: []byte("k")}, {Key: []byte("b"), Value: []byte("last")}} {
				batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now()}, rec)
				require.NoError(t, err)
				_, err = c.on(1).Append(batch, AppendOptions{})
				require.NoError(t, err)
			}
			c.pass(time.Second)
			for range 2 {
				for id := range c.brokers {
					if id != damaged {
						require.NoError(t, errors.Join(c.on(id).log.Roll(), c.on(id).log.Clean(t.Context())))
					}
				}
				c.pass(2 * time.Second)
			}
			c.flip(damaged, 2, inChecksum)
			c.pass(scrubDelay)
			require.Equal(t, lost, c.reported(damaged))
			c.elect(2)
			c.requireLogs("kept last", 1, 2, 3)
		})
	}
}
