package offline_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/offline"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

func run(t *testing.T, args ...string) clitest.Result {
	return clitest.Run(t.Context(), offline.Command(), "", args...)
}

// write makes a log of ten records, each in its own batch, in segments from 0 and from 5.
func write(t *testing.T, dir string) (first, last string) {
	l, err := log.Open(dir, log.Options{SyncRecords: log.SyncNever})
	require.NoError(t, err)
	for i := range 10 {
		_, err := l.Append(log.Record{Time: time.UnixMilli(1000), Value: fmt.Appendf(nil, "value-%d", i)})
		if require.NoError(t, err); i == 4 {
			require.NoError(t, l.Roll())
		}
	}
	require.NoError(t, l.Close())
	return filepath.Join(dir, fmt.Sprintf("%020d.log", 0)), filepath.Join(dir, fmt.Sprintf("%020d.log", 5))
}

func edit(t *testing.T, path string, change func([]byte) []byte) []byte {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	data = change(data)
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return data
}

func spoil(value string) func([]byte) []byte {
	return func(data []byte) []byte { return bytes.Replace(data, []byte(value), []byte("spoiled"), 1) }
}

func TestDump(t *testing.T) {
	dir := t.TempDir()
	first, _ := write(t, dir)
	l, err := log.Open(dir, log.Options{})
	require.NoError(t, err)
	defer l.Close()
	_, err = l.Append(log.Record{Time: time.UnixMilli(0), Key: []byte("\x1b[2J\xff"), Headers: []log.Header{{Key: "h\u009b", Value: []byte{}}}})
	require.NoError(t, err)

	require.Equal(t, `offset: 4  time: 1970-01-01T00:00:01.000Z  key: null  value: "value-4"
offset: 5  time: 1970-01-01T00:00:01.000Z  key: null  value: "value-5"
`, run(t, "dump", dir, "--from", "4", "--to", "5").OK(t))
	require.Contains(t, run(t, "dump", dir, "--from", "10").OK(t), `key: "\x1b[2J\xff"  value: null  header: "h\u009b"=""`)
	require.Equal(t, `{"offset":10,"timestamp":0,"key_base64":"G1sySv8=","value":null,"headers":[{"key":"h\u009b","value":""}]}`+"\n",
		run(t, "dump", dir, "--from", "10", "--json").OK(t))
	batches := run(t, "dump", first, "--batches").OK(t)
	require.Equal(t, 5, strings.Count(batches, "\n"))
	require.Contains(t, batches, "offsets: 1-1  count: 1  file: 00000000000000000000.log  position: 75  size: 75")
}

func TestDumpAndVerifyCoverTransactionsWhateverBecameOfThem(t *testing.T) {
	dir := t.TempDir()
	l, err := log.Open(dir, log.Options{SyncRecords: log.SyncNever})
	require.NoError(t, err)
	for i, value := range []string{"was-kept", "aborted", "is-open"} {
		from := record.Producer{ID: int64(i), Transactional: true}
		batch, err := record.AppendBatch(nil, record.BatchOptions{Producer: &from}, log.Record{Value: []byte(value)})
		require.NoError(t, err)
		_, err = l.AppendAsLeader(batch, 0)
		require.NoError(t, err)
		if value != "is-open" {
			_, err = l.AppendAsLeader(record.AppendMarker(nil, record.Marker{ProducerID: from.ID, Commit: i == 0}, time.Now()), 0)
			require.NoError(t, err)
		}
	}
	require.NoError(t, l.Roll())
	require.NoError(t, l.Close())

	require.Regexp(t, `^offset: 0 .*"was-kept"\noffset: 2 .*"aborted"\noffset: 4 .*"is-open"\n$`, run(t, "dump", dir).OK(t))
	require.Regexp(t, `^.*transaction: records\n.*transaction: commit\n.*transaction: records\n.*transaction: abort\n.*transaction: records\n$`,
		run(t, "dump", dir, "--batches").OK(t))
	run(t, "verify", dir).OK(t)
	edit(t, filepath.Join(dir, fmt.Sprintf("%020d.log", 0)), spoil("is-open"))
	require.NotZero(t, run(t, "verify", dir).Code)
}

func TestDamageIsFoundAndRepaired(t *testing.T) {
	for _, lost := range []int{2, 7} {
		data := t.TempDir()
		sound, dir := filepath.Join(data, "a-0"), filepath.Join(data, "b-0")
		write(t, sound)
		segment, last := write(t, dir)
		if lost >= 5 {
			segment = last
		}
		damaged := edit(t, segment, spoil(fmt.Sprint("value-", lost)))

		verified := run(t, "verify", data)
		verified.Fails(t, cli.Damaged, "at byte 150")
		require.Equal(t, sound+": sound, start offset 0, end offset 10\n", verified.Stdout)
		dumped := run(t, "dump", dir)
		dumped.Fails(t, cli.Damaged, segment+" at byte 150")
		require.Equal(t, 9, strings.Count(dumped.Stdout, "value-"))

		pool, err := log.OpenPool(data, log.PoolOptions{})
		require.NoError(t, err)
		run(t, "repair", dir).Fails(t, cli.Failed, "stop the broker first")
		require.NoError(t, pool.Close())

		found := clitest.Decode[[]struct {
			State string
			Lost  [][2]int
			Kept  []string
		}](t, run(t, "repair", data, "--json").OK(t))
		require.Equal(t, []string{"sound", "repaired"}, []string{found[0].State, found[1].State})
		require.Equal(t, [][2]int{{lost, lost}}, found[1].Lost)
		kept, err := os.ReadFile(found[1].Kept[0])
		require.NoError(t, err)
		require.Equal(t, damaged, kept)
		require.Contains(t, run(t, "verify", dir).OK(t), "sound, start offset 0, end offset 10")
		require.Equal(t, dumped.Stdout, run(t, "dump", dir).OK(t))
	}
}

func TestATornTailIsNotDamageButACutOneIs(t *testing.T) {
	dir := t.TempDir()
	_, last := write(t, dir)
	whole := edit(t, last, func(data []byte) []byte { return append(data, data[:70]...) })
	run(t, "verify", dir).OK(t)
	run(t, "dump", dir).Fails(t, cli.OK, "unfinished write at byte 375")

	edit(t, last, func([]byte) []byte { return whole[:370] })
	run(t, "verify", dir).Fails(t, cli.Damaged, "byte 370: the file ends here")
	run(t, "dump", dir).Fails(t, cli.Damaged, "byte 300")
}

func TestWhatIsNoLogIsLeftAlone(t *testing.T) {
	empty := t.TempDir()
	for _, command := range []string{"dump", "verify", "repair"} {
		run(t, command, empty).Fails(t, cli.Usage, "a log's directory")
		run(t, command, filepath.Join(empty, "missing")).Fails(t, cli.Usage, "missing")
	}
	left, err := os.ReadDir(empty)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestRepairNamesATransactionWhoseOutcomeIsUnknown(t *testing.T) {
	dir := t.TempDir()
	l, err := log.Open(dir, log.Options{})
	require.NoError(t, err)
	batch, err := record.AppendBatch(nil, record.BatchOptions{Producer: &record.Producer{ID: 7, Transactional: true}}, log.Record{})
	require.NoError(t, err)
	for _, b := range [][]byte{batch, record.AppendMarker(nil, record.Marker{ProducerID: 7}, time.Now())} {
		_, err := l.AppendTransactional(b, 0, log.TransactionOptions{Verification: log.Unguarded})
		require.NoError(t, err)
	}
	require.NoError(t, l.Close())
	name := filepath.Join(dir, fmt.Sprintf("%020d", 0))
	require.NoError(t, os.Remove(name+".txnindex"))
	edit(t, name+".log", func(data []byte) []byte { return data[:len(batch)] })
	require.Contains(t, run(t, "repair", dir).OK(t), "producer 7's transaction at offsets 0 to 0 is unknown: it now counts as aborted")
}
