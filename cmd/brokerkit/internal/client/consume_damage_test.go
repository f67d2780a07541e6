package client_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// fillSegments gives topic t 30,000 records, in more than one segment.
func fillSegments(sh shell) (lines []string) {
	for i := range 30_000 {
		lines = append(lines, fmt.Sprintf("%050d\n", i))
	}
	sh.ok("topics create t --set segment.bytes=1048576")
	for rest := lines; len(rest) > 0; rest = rest[3000:] {
		sh.feed(strings.Join(rest[:3000], ""), "produce t --compression none").OK(sh.t)
	}
	return lines
}

// flipSealed flips a bit in the third batch of a broker's first segment, and returns that batch.
func flipSealed(t *testing.T, c *brokertest.Cluster, id brokerkit.BrokerID, at int, mask byte) record.Batch {
	name := filepath.Join(brokertest.Dir, "t-0", fmt.Sprintf("%020d.log", 0))
	data, err := vfs.ReadFile(c.Disk(id), name)
	require.NoError(t, err)
	position := record.Batch(data).Size()
	position += record.Batch(data[position:]).Size()
	f, err := c.Disk(id).Open(name, os.O_RDWR)
	require.NoError(t, err)
	_, err = f.WriteAt([]byte{data[position+at] ^ mask}, int64(position+at))
	require.NoError(t, errors.Join(err, f.Sync(), f.Close()))
	return data[position:]
}

func TestAFlipOnTheLeaderCostsAConsumerNothing(t *testing.T) {
	for name, at := range map[string]int{"bit 13 of the first offset": 6, "a value": 100} {
		t.Run(name, func(t *testing.T) {
			sh, c := start(t, 3)
			lines := fillSegments(sh)
			leader := c.WaitLeader("t", 0)
			flipSealed(t, c, leader, at, 1<<5)
			require.True(t, strings.Join(lines, "") == sh.ok("consume t --group g"))
			require.EqualValues(t, 1, c.Broker(leader).Stats().Damage.Found)
			require.Equal(t, leader, c.WaitLeader("t", 0))
		})
	}
}

func TestWithNoSoundCopyAConsumerFailsAndNamesTheOffsets(t *testing.T) {
	sh, c := start(t, 1)
	lines := fillSegments(sh)
	b := flipSealed(t, c, 1, 100, 1)
	named := fmt.Sprintf("offsets %d to %d", b.BaseOffset(), b.LastOffset())
	var running sync.WaitGroup
	variants := []string{"", "--follow", "--group g", "--group h --follow"}
	results := make([]clitest.Result, len(variants))
	for i, flags := range variants {
		running.Go(func() { results[i] = sh.run("consume t " + flags) })
	}
	running.Wait()
	for i, r := range results {
		flags := variants[i]
		require.NotZero(t, r.Code, flags)
		require.Contains(t, r.Stderr, named, flags)
		require.True(t, strings.Join(lines[:b.BaseOffset()], "") == r.Stdout, flags)
	}
	require.True(t, strings.Join(lines[b.LastOffset()+1:], "") == sh.ok(fmt.Sprint("consume t --from ", b.LastOffset()+1)))

	var last error
	for _, err := range c.Broker(1).Records(t.Context(), "t", 0, broker.Earliest) {
		last = err
	}
	require.ErrorContains(t, last, named)
	damage, _ := errors.AsType[*log.CorruptError](last)
	require.Equal(t, log.Span{From: b.BaseOffset(), To: b.LastOffset() + 1}, damage.Offsets)
}
