package raft

import (
	"encoding/hex"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
	hraft "github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/testing/formatstest"
)

func newer(data []byte) []byte { return append([]byte{formatVersion + 1}, data[1:]...) }

// These bytes are on users' disks.
func TestVersionOneIsStillRead(t *testing.T) {
	const (
		storedCommand  = "0184a6636f6d6d697485a5616674657202a26964a163a269669182a16ba22f61a16e05a773657373696f6e03a47468656e9184a164c3a165c3a16ba22f62a176c401ffa3656e6404a46f70656ed23b9aca00a67469636b6574a174"
		storedImage    = "0185a7656e74726965739184a16ba22f61a16e05a17303a176c401ffa9666f72676f7474656e02a5696e64657809a872656365697074739182a26964a163a76f7574636f6d6583a8636f6e666c696374a22f61a5696e64657805a46c6f7374c3a873657373696f6e738103d23b9aca00"
		storedIdentity = "0182a2696401a7726166745f6964a3312d58"
	)
	requireStored(t, storedCommand, &command{ProposalID: "t", Open: time.Second, End: 4, Commit: &commit{
		ID: "c", After: 2, Session: 3, If: []condition{{"/a", 5}}, Then: []write{{"/b", []byte{0xff}, true, true}},
	}})
	requireStored(t, storedImage, &snapshotState{
		Index: 9, Forgotten: 2, Entries: []entry{{"/a", []byte{0xff}, 5, 3}}, Sessions: map[controller.SessionID]time.Duration{3: time.Second},
		CommitRecords: []commitRecord{{"c", outcome{Index: 5, Conflict: "/a", SessionLost: true}}},
	})
	requireStored(t, storedIdentity, &identity{ID: 1, RaftID: "1-X"})
}

func requireStored[T document](t *testing.T, stored string, want *T) {
	data, err := hex.DecodeString(stored)
	require.NoError(t, err)
	got, err := decode[T](data)
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestFilesOfANewerFormatAreRefused(t *testing.T) {
	for name, upgrade := range map[string]func(d *disk) error{
		"the identity": func(d *disk) error { return d.Set([]byte(identityKey), newer(encode(&d.identity))) },
		"an entry": func(d *disk) error {
			last, _ := d.LastIndex()
			return d.StoreLog(&hraft.Log{Index: last + 1, Term: 2, Data: newer(encode(&command{}))})
		},
		"a snapshot": func(d *disk) error {
			sink, err := d.snapshots.Create(hraft.SnapshotVersionMax, 2, 2, hraft.Configuration{}, 1, nil)
			if err != nil {
				return err
			}
			_, _ = sink.Write(newer(encode(&snapshotState{})))
			return sink.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(t *testing.T, c *cluster) {
				c.start(1)
				cfg := c.stores[1].cfg
				c.stop(1)
				d, err := openDisk(&cfg)
				require.NoError(t, err)
				require.NoError(t, upgrade(d))
				require.NoError(t, d.close())
				require.NoError(t, os.Mkdir(filepath.Join(c.files(1), snapshotsName, "unfinished.tmp"), 0o700))

				formatstest.Untouched(t, cfg.Dir, func() { err = c.openError(c.config(1)) })
				require.ErrorIs(t, err, brokerkit.ErrFormat)
				require.ErrorContains(t, err, "has format 2, and this release supports only format 1")
				require.NotContains(t, err.Error(), "damaged")
			})
		})
	}
}

func TestNoVoterIsMadeInADirectoryOfANewerFormat(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *cluster) {
		cfg := c.config(1)
		formatstest.Upgrade(t, cfg.Dir)
		formatstest.Untouched(t, cfg.Dir, func() { require.ErrorIs(t, c.openError(cfg), brokerkit.ErrFormat) })
	})
}

func TestFieldsThatALaterReleaseAddsAreIgnored(t *testing.T) {
	var body []byte
	codec.NewEncoderBytes(&body, msgpack).MustEncode(map[string]any{"op": "get", "later": map[string]int{"x": 1}, "keys": []string{"/k"}})
	req, err := decode[request](append([]byte{formatVersion}, body...))
	require.NoError(t, err)
	require.Equal(t, &request{Op: opGet, Keys: []string{"/k"}}, req)
}

func TestBadMessagesAreRefusedAndStoreNothing(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *cluster) {
		c.start(1)
		c.put(1, "/k", "v")
		self, err := c.stores[1].client.peers.probe(t.Context(), voterAt(1).Addr)
		require.NoError(t, err)
		conn, err := c.network.dialer("test")(t.Context(), "tcp", voterAt(1).Addr)
		require.NoError(t, err)
		defer conn.Close()
		send := func(body []byte) error {
			require.NoError(t, writeFrame(conn, body))
			body, err := readFrame(conn, maxFrame)
			require.NoError(t, err)
			r, err := decode[reply](body)
			require.NoError(t, err)
			return r.err()
		}
		toRaft := func(r raftRequest) []byte {
			r.To = self.RaftID
			return encode(&request{Op: opRaft, Group: self.Group, Wait: time.Second, Raft: &r})
		}
		appending := func(l *hraft.Log) []byte {
			return toRaft(raftRequest{Append: &hraft.AppendEntriesRequest{Term: 9, Entries: []*hraft.Log{l}}})
		}

		for want, body := range map[string][]byte{
			"cannot read the request: unsupported format": newer(encode(&request{Op: opHello})),
			"entry 1: unsupported format":                 appending(&hraft.Log{Index: 1, Data: newer(encode(&command{}))}),
			"the message: unsupported format":             toRaft(raftRequest{Install: &hraft.InstallSnapshotRequest{}, Snapshot: newer(encode(&snapshotState{}))}),
			"unknown type 99":                             appending(&hraft.Log{Index: 1, Type: 99}),
			"entry 1: msgpack":                            appending(&hraft.Log{Index: 1, Type: hraft.LogConfiguration, Data: []byte{1}}),
			"entry 1: EOF":                                appending(&hraft.Log{Index: 1, Data: []byte{formatVersion, 0x81}}),
			"entry 1 is missing":                          appending(nil),
			"unknown kind":                                toRaft(raftRequest{}),
			"has the Raft id":                             encode(&request{Op: opRaft, Group: self.Group, Raft: &raftRequest{To: "1-FORMER"}}),
			"no format version":                           nil,
			"the request is incomplete":                   encode(&request{Op: opList}),
			"invalid transaction":                         encode(&request{Op: opCommit, Commit: &commit{Then: []write{{Key: "relative"}}}}),
			`does not know the request "dance"`:           encode(&request{Op: "dance", Wait: time.Second}),
		} {
			require.ErrorContains(t, send(body), want)
		}
		rng := rand.New(rand.NewPCG(1, 2))
		for range 500 {
			body := encode(&request{Op: opGet, Wait: time.Second, Keys: []string{"/k"}})
			body[rng.IntN(len(body))] = byte(rng.Uint32())
			_ = send(body[:len(body)-rng.IntN(2)]) // some are still valid, and each is answered
		}

		require.Equal(t, "v", c.get(1, "/k"))
		c.stop(1)
		c.editLog(1, func(file *boltStore) error {
			term, err := file.Get([]byte(termKey))
			require.EqualValues(t, 2, term[len(term)-1])
			return err
		})
	})
}

func TestACommitTooOldToRecogniseIsNotAppliedAgain(t *testing.T) {
	s := newState(&snapshotState{})
	first := &command{Commit: newCommit("first", 0, creating("/k", "v"))}
	require.Equal(t, outcome{Index: 1}, s.apply(1, first))
	s.apply(2, &command{Commit: &commit{ID: "delete", Then: []write{{Key: "/k", Delete: true}}}})
	s = newState(s.snapshot())
	require.Equal(t, outcome{Index: 1}, s.apply(3, first))
	for i := range maxCommitRecords {
		s.apply(s.index+1, &command{Commit: &commit{ID: strconv.Itoa(i), After: s.index}})
	}
	s = newState(s.snapshot())
	require.True(t, s.apply(s.index+1, first).Forgotten)
	require.Equal(t, controller.Absent, s.get("/k").Version)
}

func TestAWatchBehindTheHistoryResyncs(t *testing.T) {
	s := newState(&snapshotState{Index: 5})
	require.True(t, s.changedAfter(4, "/p").Resync)
	s.apply(6, &command{Commit: newCommit("a", 5, putting("/p/k", ""))})
	require.Equal(t, controller.WatchEvent{Keys: []string{"/p/k"}}, s.changedAfter(5, "/p"))
	s.apply(7, &command{Commit: &commit{ID: "b", Then: make([]write, maxHistory)}})
	require.True(t, s.changedAfter(5, "/p").Resync)
	require.False(t, s.changedAfter(6, "/p").Resync)
}
