package raft

import (
	"bytes"
	"maps"
	"runtime/metrics"
	"strings"
	"testing"
	"time"

	hraft "github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/controller"
)

func seedImage() *snapshotState {
	return &snapshotState{
		Index: 9, Forgotten: 2, Sessions: map[controller.SessionID]time.Duration{3: time.Second},
		Entries:       []entry{{"/a", []byte("x"), 5, 0}, {"/a/b", nil, 6, 0}, {"/a0", nil, 6, 0}, {"/e", nil, 7, 3}},
		CommitRecords: []commitRecord{{"done", outcome{Index: 5}}},
	}
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// The input is tried as a frame, and as each document. What decodes takes bounded memory
// and survives another round. Commands then agree with a map, across a snapshot.
func FuzzDocuments(f *testing.F) {
	txn := &commit{ID: "c", After: 2, Session: 3, If: []condition{{"/a", 5}}, Then: []write{{Key: "/a", Delete: true}, {"/b", []byte("y"), false, true}}}
	configuration := hraft.EncodeConfiguration(hraft.Configuration{Servers: []hraft.Server{{ID: "1-X", Address: "1-X@h:1"}}})
	seen := []progress{{RaftID: "1-X", Run: "r", Opened: 3, Commits: 5}}
	for _, seed := range [][]byte{
		encode(&peersFile{Voters: seen}), encode(&request{Op: opStatus, Group: "1-X/5/2-Y", Progress: &seen[0], Seen: seen, From: "h:1"}),
		encode(&reply{Status: status{LastTerm: 2, HasLeader: true, Older: true}, Progress: &seen[0], Seen: seen}),
		encode(seedImage()), encode(&command{Commit: txn}), encode(&command{Open: time.Second}), encode(&command{End: 3}),
		encode(&identity{ID: 1, RaftID: "1-X"}), encode(&request{Op: opCommit, Commit: txn}), encode(&request{Op: opAdd, Voter: voterAt(2)}),
		encode(&request{Op: opRaft, Raft: &raftRequest{Install: &hraft.InstallSnapshotRequest{Configuration: configuration}, Snapshot: encode(seedImage())}}),
		encode(&request{Op: opRaft, Raft: &raftRequest{Append: &hraft.AppendEntriesRequest{Entries: []*hraft.Log{
			{Index: 1, Type: hraft.LogConfiguration, Data: configuration}, {Index: 2, Data: encode(&command{Commit: txn})},
		}}}}),
		encode(&reply{Entries: seedImage().Entries, Members: []Member{{Voter: voterAt(1)}}, Status: status{Listed: []Voter{voterAt(1)}}}),
	} {
		f.Add(seed)
	}
	f.Add([]byte(magic + "\x00\x00\x00\x02\x01\x80"))
	f.Fuzz(func(t *testing.T, data []byte) {
		before := allocated()
		if body, err := readFrame(bytes.NewReader(data), maxFrame); err == nil {
			var again bytes.Buffer
			require.NoError(t, writeFrame(&again, body))
			require.True(t, bytes.HasPrefix(data, again.Bytes()))
		}
		reread[reply](t, data)
		reread[identity](t, data)
		reread[peersFile](t, data)
		if req := reread[request](t, data); req != nil {
			tryRequest(t, req)
		}
		if c := reread[command](t, data); c != nil {
			tryCommand(t, seedImage(), c)
		}
		if from := reread[snapshotState](t, data); from != nil && from.Index < 1<<62 {
			tryCommand(t, from, &command{Commit: txn})
		}
		require.Less(t, allocated()-before, uint64(64<<20+4096*len(data)))
	})
}

func reread[T document](t *testing.T, data []byte) *T {
	doc, err := decode[T](data)
	if err != nil {
		return nil
	}
	_, err = decode[T](encode(doc))
	require.NoError(t, err)
	return doc
}

// tryRequest checks that a voter stores nothing that would stop it at its next start.
func tryRequest(t *testing.T, req *request) {
	if req.check() == nil && req.Op == opCommit {
		tryCommand(t, seedImage(), &command{Commit: req.Commit})
	}
	if req.Raft == nil {
		return
	}
	rpc, err := req.Raft.rpc()
	if appending, ok := rpc.Command.(*hraft.AppendEntriesRequest); ok && err == nil {
		for _, l := range appending.Entries {
			switch l.Type {
			case hraft.LogConfiguration:
				hraft.DecodeConfiguration(l.Data) // which panics at what it cannot read
			case hraft.LogCommand:
				_, err := decode[command](l.Data)
				require.NoError(t, err)
			}
		}
	}
}

func keysOf(s *state) map[string]string {
	keys := map[string]string{}
	s.entries.Ascend(func(e entry) bool {
		keys[e.Key] = string(e.Value)
		return true
	})
	return keys
}

func tryCommand(t *testing.T, from *snapshotState, c *command) {
	s := newState(from)
	want, index := keysOf(s), from.Index+1
	if c.Commit != nil && limits.Check(c.Commit.txn()) != nil {
		s.apply(index, c) // no leader proposes it, so any outcome will do
		return
	}
	if c.Commit == nil && c.Open <= 0 && from.Sessions[c.End] > 0 {
		maps.DeleteFunc(want, func(key, _ string) bool { return strings.HasPrefix(key, "/") && s.get(key).Session == c.End })
	}
	receipts := len(s.commitRecords)
	if got := s.apply(index, c); len(s.commitRecords) > receipts && got == (outcome{Index: index}) {
		for _, w := range c.Commit.Then {
			if want[w.Key] = string(w.Value); w.Delete {
				maps.DeleteFunc(want, func(key, _ string) bool { return strings.HasPrefix(key+"/", w.Key+"/") })
			}
		}
	}
	require.Equal(t, want, keysOf(s))

	maps.DeleteFunc(want, func(key, _ string) bool { return !strings.HasPrefix(key, "/") })
	restored, err := readSnapshotState(bytes.NewReader(encode(s.snapshot())))
	require.NoError(t, err)
	s = newState(restored)
	s.apply(index+1, c)
	require.Equal(t, want, keysOf(s), "a command that is sent again changes nothing")
}
