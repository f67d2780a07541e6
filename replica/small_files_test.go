package replica

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/replica/internal/datadir"
)

// alone is a broker that is the only replica of partition 0 of each of its topics.
type alone struct {
	*Manager
	t      *testing.T
	topics map[string]brokerkit.TopicID
	lines  *strings.Builder
}

func aloneConfig(disk *vfs.Mem) Config {
	c := &testCluster{reports: map[brokerkit.BrokerID][]brokerkit.ReplicaStatus{}}
	return Config{ID: 1, Dir: dataDir, FS: disk, Controller: &testBroker{c: c}}
}

func topicIDs(names ...string) map[string]brokerkit.TopicID {
	topics := map[string]brokerkit.TopicID{}
	for _, name := range names {
		topics[name] = brokerkit.NewTopicID()
	}
	return topics
}

func startAlone(t *testing.T, disk *vfs.Mem, topics map[string]brokerkit.TopicID) *alone {
	t.Helper()
	a, cfg := &alone{t: t, topics: topics, lines: new(strings.Builder)}, aloneConfig(disk)
	cfg.Logger = slog.New(slog.NewTextHandler(a.lines, nil))
	var err error
	a.Manager, err = Open(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { _ = a.Close() })
	a.update()
	return a
}

func (a *alone) update(removals ...brokerkit.Removal) {
	a.t.Helper()
	u := brokerkit.Update{ClusterID: "cluster", BrokerEpoch: 1, Full: true, Removals: removals}
	for name, id := range a.topics {
		u.Partitions = append(u.Partitions, brokerkit.PartitionState{
			TopicPartition: brokerkit.TopicPartition{Topic: name}, TopicID: id, Replicas: ids{1}, ISR: ids{1}, Leader: 1,
		})
	}
	require.NoError(a.t, a.Apply(context.Background(), u))
}

func (a *alone) on(topic string) *Partition {
	a.t.Helper()
	p, err := a.Partition(brokerkit.TopicPartition{Topic: topic})
	require.NoError(a.t, err)
	require.NoError(a.t, p.Status().Err)
	return p
}

// writeName gives a topic one record, its own name.
func (a *alone) writeName(topic string) {
	a.t.Helper()
	pending, err := a.on(topic).Append(batchOf(a.t, nil, topic), AppendOptions{})
	require.NoError(a.t, err)
	require.NoError(a.t, wait(pending))
}

func (a *alone) requireNames() {
	a.t.Helper()
	for topic := range a.topics {
		require.Equal(a.t, topic, consume(a.t, a.on(topic), 0))
	}
}

func readText(t *testing.T, disk vfs.FS, name string) []byte {
	text, err := vfs.ReadFile(disk, filepath.Join(dataDir, name))
	require.NoError(t, err)
	return text
}

func writeText(t *testing.T, disk vfs.FS, name string, text []byte) {
	require.NoError(t, vfs.ReplaceFile(disk, filepath.Join(dataDir, name), text))
}

func TestABrokerMendsAFlipAtAnyByteOfItsOwnFiles(t *testing.T) {
	for _, file := range []string{datadir.IdentityFile, datadir.CatalogFile, "t-0/" + datadir.PartitionMetadataFile} {
		t.Run(filepath.Base(file), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sound, topics := vfs.NewMem(), topicIDs("t")
				first := startAlone(t, sound, topics)
				first.writeName("t")
				require.NoError(t, first.Close())
				original := readText(t, sound, file)
				topics["new"] = brokerkit.NewTopicID() // which only a sound catalog tells from a lost log

				for i := range original {
					for _, mask := range []byte{1, 2 << (i % 7), 0xff} {
						disk, text := sound.Crash(), bytes.Clone(original)
						text[i] ^= mask
						writeText(t, disk, file, text)
						a, where := startAlone(t, disk, topics), fmt.Sprintf("%q", text)
						require.Equal(t, first.Identity(), a.Identity(), where)
						require.Equal(t, "t", consume(t, a.on("t"), 0), where)
						a.on("new")
						require.NoError(t, a.Close())
						require.Regexp(t, "damaged.*"+file, a.lines.String(), where)
						if mended := readText(t, disk, file); file == datadir.CatalogFile {
							require.Contains(t, string(mended), "t-0 "+topics["t"].String()+" 1\n", where)
						} else {
							require.Equal(t, original, mended, where)
						}
					}
				}
			})
		})
	}
}

func TestMetaPropertiesThatAPersonEditedGivesAClearResult(t *testing.T) {
	sound := vfs.NewMem()
	require.NoError(t, startAlone(t, sound, nil).Close())
	original := string(readText(t, sound, datadir.IdentityFile))
	_, unchecked, _ := strings.Cut(original, "\n")
	for name, c := range map[string]struct {
		text    string
		id      brokerkit.BrokerID
		refusal string
	}{
		"one character":        {strings.Replace(original, "node.id=1", "node.id=2", 1), 2, "taken for damage; " + datadir.EditHint},
		"more than that":       {strings.Replace(original, "node.id=1", "node.id=12", 1), 12, "does not match its checksum.*" + datadir.EditHint},
		"without the checksum": {strings.Replace(unchecked, "node.id=1", "node.id=2", 1), 2, ""},
	} {
		t.Run(name, func(t *testing.T) {
			disk := sound.Crash()
			writeText(t, disk, datadir.IdentityFile, []byte(c.text))
			cfg := aloneConfig(disk)
			cfg.ID = c.id
			if err := CheckDirectory(cfg); c.refusal == "" {
				require.NoError(t, err)
			} else {
				require.Regexp(t, c.refusal, err)
			}
		})
	}

	// One from the last release gets a checksum, on a line that that release ignores.
	disk := sound.Crash()
	writeText(t, disk, datadir.IdentityFile, []byte(unchecked))
	startAlone(t, disk, nil)
	require.Equal(t, original, string(readText(t, disk, datadir.IdentityFile)))
	require.Regexp(t, `^brokerkit\.checksum=[0-9a-f]{8}\nversion=1\nbrokerkit\.format=1\n`, original)
}

func TestABrokerSaysWhereItKeptWhatRecoveryCut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, topics := vfs.NewMem(), topicIDs("t")
		a := startAlone(t, disk, topics)
		for range 50 {
			a.writeName("t")
		}
		disk = disk.Crash()
		segment := fmt.Sprintf("t-0/%020d.log", 0)
		damaged := readText(t, disk, segment)
		damaged[record.HeaderSize] ^= 1
		writeText(t, disk, segment, damaged)

		a = startAlone(t, disk, topics)
		require.Zero(t, a.on("t").Status().End)
		require.NoError(t, a.Close())
		kept := fmt.Sprintf("t-0/%020d.1.torn", 0)
		require.Equal(t, damaged, readText(t, disk, kept))
		require.Contains(t, a.lines.String(), filepath.Join(dataDir, kept))
	})
}

func logDirectories(t *testing.T, disk vfs.FS) (dirs []string) {
	names, err := disk.List(dataDir)
	require.NoError(t, err)
	for _, name := range names {
		if strings.HasPrefix(strings.ToLower(name), "orders") {
			dirs = append(dirs, name)
		}
	}
	return dirs
}

func TestTopicsThatDifferOnlyInCaseWorkOnAnyDisk(t *testing.T) {
	for name, c := range map[string]struct {
		disk *vfs.Mem
		dirs []string
	}{
		"Linux":   {vfs.NewMem(), []string{"Orders-0", "orders-0"}},
		"macOS":   {vfs.NewMem().IgnoreCase(), []string{"Orders-0+1", "orders-0"}},
		"Windows": {vfs.NewMem().UseWindowsRules(), []string{"Orders-0+1", "orders-0"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk, topics := c.disk, topicIDs("orders")
				a := startAlone(t, disk, topics)
				a.writeName("orders")
				topics["Orders"] = brokerkit.NewTopicID()
				a.update()
				a.writeName("Orders")
				require.Equal(t, c.dirs, logDirectories(t, disk))

				topics["ORDERS"], topics["oRDERS"] = brokerkit.NewTopicID(), brokerkit.NewTopicID()
				a.update()
				a.writeName("ORDERS")
				a.writeName("oRDERS")
				disk = disk.PowerLoss(nil)
				a = startAlone(t, disk, topics)
				a.requireNames()

				for _, gone := range []string{"orders", "ORDERS"} {
					removal := brokerkit.Removal{TopicPartition: brokerkit.TopicPartition{Topic: gone}, TopicID: topics[gone]}
					delete(topics, gone)
					a.update(removal)
				}
				require.Len(t, logDirectories(t, disk), 2)
				topics["orders"] = brokerkit.NewTopicID()
				a.update()
				a.writeName("orders")
				time.Sleep(time.Minute)
				require.NoError(t, a.Close())
				startAlone(t, disk, topics).requireNames()
			})
		})
	}
}

func TestANumberedDirectoryIsFoundOnADiskThatHeedsCase(t *testing.T) {
	disk, topics := vfs.NewMem(), topicIDs("orders", "Orders")
	a := startAlone(t, disk, topics)
	a.writeName("orders")
	a.writeName("Orders")
	require.NoError(t, a.Close())
	require.NoError(t, disk.Rename(filepath.Join(dataDir, "Orders-0"), filepath.Join(dataDir, "Orders-0+1")))
	a = startAlone(t, disk, topics)
	a.requireNames()
	require.Equal(t, []string{"Orders-0", "orders-0"}, logDirectories(t, a.dir.FS))
}

func TestAFlipAtAnyByteOfTheBrokerEpochCountsAsACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sound := vfs.NewMem()
		first := startAlone(t, sound, nil)
		require.NoError(t, first.RecordEpoch(1234))
		require.NoError(t, first.Close())
		original := readText(t, sound, datadir.BrokerEpochFile)
		require.Contains(t, string(original), "1234 stopped")
		for bit := range 8 * len(original) {
			disk, text := sound.Crash(), bytes.Clone(original)
			text[bit/8] ^= 1 << (bit % 8)
			writeText(t, disk, datadir.BrokerEpochFile, text)
			a := startAlone(t, disk, nil)
			epoch, clean := a.RecordedEpoch()
			require.Equal(t, []any{int64(0), false}, []any{epoch, clean}, "%q", text)
			require.NoError(t, a.RecordEpoch(1234))
			require.NoError(t, a.Close())
			require.Regexp(t, "damaged.*"+datadir.BrokerEpochFile, a.lines.String())
			require.Equal(t, original, readText(t, disk, datadir.BrokerEpochFile))
		}
	})
}

func TestAFlipAtAnyByteOfTheScrubsProgressCostsAtMostOnePass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sound, topics := vfs.NewMem(), topicIDs("t")
		first := startAlone(t, sound, topics)
		first.writeName("t")
		require.NoError(t, first.Close())
		for _, topic := range []string{"", "t"} {
			original := fmt.Appendf(nil, scrubLayout, time.Now().UnixMilli(), topic, 0, 0)
			for i := range original {
				disk, text := sound.Crash(), bytes.Clone(original)
				text[i] ^= 1 << (i % 4)
				writeText(t, disk, scrubFile, text)
				a := startAlone(t, disk, topics)
				time.Sleep(time.Hour + 2*scrubDelay)
				require.Positive(t, a.Stats().Damage.ScrubbedBytes, "%q", text)
				require.NoError(t, a.Close())
			}
		}
	})
}
