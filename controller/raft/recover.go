package raft

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	hraft "github.com/hashicorp/raft"
	"go.etcd.io/bbolt"

	"github.com/brokerkit/brokerkit/controller/internal/boltfile"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// A Recovery is what [Recover] did.
type Recovery struct {
	// Survivor is the voter whose directory it was.
	Survivor Voter
	// Others have lost their votes. Each gets its own back once it is started, and has copied the log.
	Others []Voter
	// LastEntry is when the leader wrote the last entry that the survivor had, by that leader's
	// clock. Any later change is lost. It is zero if the survivor had only a snapshot.
	LastEntry time.Time
}

// Recover makes a stopped voter the only one, after a majority have lost their files. Start
// all the voters as usual afterwards. The others copy this one's log and get their votes back,
// and one that still has its old files sets them aside.
//
// Changes that had not reached this voter are lost, and one that was never acknowledged may take
// effect. Every session ends, and the store is marked as restored for the controller.
//
// It uses cfg.Dir, and TLS and Dial to ask the other voters, and ignores ID and Voters. It
// refuses if the others have a leader, or one of them answers with a later log. The change is one
// transaction, so Recover may be interrupted and repeated.
func Recover(ctx context.Context, cfg Config) (Recovery, error) {
	r, err := recoverVoter(ctx, cfg)
	if err != nil {
		return Recovery{}, fmt.Errorf("raft: recover: %w", err)
	}
	return r, nil
}

func recoverVoter(ctx context.Context, cfg Config) (Recovery, error) {
	if cfg.Dir == "" {
		return Recovery{}, errors.New("no directory is given")
	}
	cfg.ID = anyVoter
	cfg, err := cfg.withDefaults()
	if err != nil {
		return Recovery{}, err
	}
	path := filepath.Join(cfg.Dir, dirName, logName)
	if _, err := os.Stat(path); err != nil {
		return Recovery{}, fmt.Errorf("%s is not a voter's directory: %w", cfg.Dir, err)
	}
	s, err := readSurvivor(&cfg)
	if err != nil {
		return Recovery{}, err
	}
	r, err := s.recovery()
	if err != nil {
		return Recovery{}, err
	}
	if err := s.checkOthers(ctx, &cfg, r.Others); err != nil {
		return Recovery{}, err
	}
	return r, s.write(path, s.entries(r))
}

// A survivor is what a stopped voter's files add up to.
type survivor struct {
	identity
	group     string
	term      uint64
	commits   uint64
	last      logEnd
	lastEntry time.Time
	members   raftMembers
	state     *state
}

func readSurvivor(cfg *Config) (_ *survivor, err error) {
	d, err := openDisk(cfg)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, d.close()) }()
	return replayDisk(d)
}

func replayDisk(d *disk) (*survivor, error) {
	s := &survivor{identity: d.identity, group: d.groupID(), commits: d.pages.Commits(), state: newState(&snapshotState{})}
	if err := s.loadSnapshot(d); err != nil {
		return nil, err
	}
	s.term, _ = d.GetUint64([]byte(termKey)) // d.err reports each failure
	last, _ := d.LastIndex()
	for index := s.last.index + 1; index <= last; index++ {
		var l hraft.Log
		if err := errors.Join(d.GetLog(index, &l), d.err(), s.replay(&l)); err != nil {
			return nil, fmt.Errorf("entry %d: %w", index, err)
		}
	}
	var l hraft.Log
	if last > 0 && d.GetLog(last, &l) == nil {
		s.lastEntry = l.AppendedAt
	}
	return s, d.err()
}

func (s *survivor) loadSnapshot(d *disk) error {
	kept, err := d.snapshots.List()
	if err != nil || len(kept) == 0 {
		return err
	}
	meta, contents, err := d.snapshots.Open(kept[0].ID)
	if err != nil {
		return err
	}
	defer contents.Close()
	restored, err := readSnapshotState(contents)
	if err != nil {
		return err
	}
	s.state = newState(restored)
	s.members = slicex.Map(meta.Configuration.Servers, memberOf)
	s.last = logEnd{meta.Term, meta.Index}
	return nil
}

func (s *survivor) replay(l *hraft.Log) error {
	s.last = logEnd{l.Term, l.Index}
	switch l.Type {
	case hraft.LogConfiguration:
		s.members = slicex.Map(hraft.DecodeConfiguration(l.Data).Servers, memberOf)
	case hraft.LogCommand:
		c, err := decode[command](l.Data)
		if err != nil {
			return err
		}
		s.state.apply(l.Index, c)
	}
	return nil
}

// recovery takes each voter's address from its latest entry in the configuration.
func (s *survivor) recovery() (Recovery, error) {
	if len(s.members) == 0 {
		return Recovery{}, fmt.Errorf("voter %d has no log, so it is not a survivor", s.ID)
	}
	r := Recovery{LastEntry: s.lastEntry}
	for _, m := range s.members {
		sameID := s.members.of(m.ID)
		switch {
		case m != sameID[len(sameID)-1]:
		case m.ID == s.ID:
			r.Survivor = m.Voter
		default:
			r.Others = append(r.Others, m.Voter)
		}
	}
	if r.Survivor.Addr == "" {
		return Recovery{}, fmt.Errorf("%d is not among the voters in its own log: it was removed, or had not finished joining", s.ID)
	}
	slices.SortFunc(r.Others, compareVoters)
	return r, nil
}

// checkOthers refuses a recovery that would discard more than need be. A voter that does not
// answer is taken to be lost, which is what the caller has said.
func (s *survivor) checkOthers(ctx context.Context, cfg *Config, others []Voter) error {
	p := newPeers(cfg)
	defer p.close()
	for _, v := range others {
		r, err := p.callWithTimeout(ctx, v.Addr, &request{Op: opStatus})
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case isSecurityRefusal(err):
			return fmt.Errorf("voter %v is running, and cannot be asked without its TLS settings or login: give them (with --config, to the command), or stop it (%w)", v, err)
		case err != nil:
		case supersedes(r.Status.Group, s.group):
			return fmt.Errorf("the cluster has been recovered already, and voter %v is in it: start this voter as usual", v)
		case r.Status.HasLeader && r.Status.Group != s.group && !supersedes(s.group, r.Status.Group):
			return fmt.Errorf("voter %v has a leader, in a cluster that has other files than these: to restore these, stop every broker first", v)
		case r.Status.Group != s.group:
		case s.leads(ctx, p, v) || r.Status.HasLeader:
			return fmt.Errorf("voter %v has a leader, so the cluster needs no recovery: start this voter as usual", v)
		case r.Status.logEnd().compare(s.last) > 0:
			return fmt.Errorf("voter %v has a later log: stop it, and recover that one", v)
		}
	}
	return nil
}

// leads is for voters of earlier releases, whose status does not say.
func (s *survivor) leads(ctx context.Context, p *peers, v Voter) bool {
	_, err := p.callWithTimeout(ctx, v.Addr, &request{Op: opHello, Group: s.group, Wait: p.cfg.requestTimeout()})
	return err == nil
}

// entries returns what the recovery appends to the log. The first leader applies it all before
// it answers anybody. The others stay members without votes, under Raft ids that nobody has, so the
// leader treats each as a voter that has lost its disk.
func (s *survivor) entries(r Recovery) (logs []*hraft.Log) {
	add := func(kind hraft.LogType, data []byte) {
		l := &hraft.Log{Index: s.last.index + 1 + uint64(len(logs)), Term: s.nextTerm(), Type: kind, Data: data, AppendedAt: s.lastEntry}
		l.Extensions = entryChecksum(l)
		logs = append(logs, l)
	}
	servers := []hraft.Server{raftMember{Voter: r.Survivor, raftID: s.RaftID}.server()}
	for _, v := range r.Others {
		server := raftMember{Voter: v, raftID: fmt.Sprintf("%d-lost", v.ID)}.server()
		server.Suffrage = hraft.Nonvoter
		servers = append(servers, server)
	}
	add(hraft.LogConfiguration, hraft.EncodeConfiguration(hraft.Configuration{Servers: servers}))
	for _, id := range slices.Sorted(maps.Keys(s.state.sessions)) {
		add(hraft.LogCommand, encode(&command{End: id}))
	}
	mark := write{Key: controllercore.RestoredKey, Value: controllercore.EncodeRecovered()}
	add(hraft.LogCommand, encode(&command{Commit: &commit{ID: rand.Text(), After: s.last.index, Then: []write{mark}}}))
	return logs
}

func (s *survivor) nextTerm() uint64 { return max(s.term, s.last.term) + 1 }

// write changes the log and the keys beside it in one transaction.
func (s *survivor) write(path string, logs []*hraft.Log) error {
	db, pages, err := boltfile.Open(path, new(recordCheck).visit, func(opts *bbolt.Options) (*bbolt.DB, error) {
		return bbolt.Open(path, 0o600, opts)
	})
	if err != nil {
		return err
	}
	if pages.Commits() != s.commits {
		return errors.Join(errors.New("the voter has run meanwhile"), db.Close())
	}
	err = pages.Write(entryKeys(logs[0].Index, logs[len(logs)-1].Index), func() error {
		return db.Update(func(tx *bbolt.Tx) error { return s.put(tx, logs) })
	})
	return errors.Join(err, db.Close())
}

func (s *survivor) put(tx *bbolt.Tx, logs []*hraft.Log) error {
	if err := putEntries(tx, logs); err != nil {
		return err
	}
	for key, value := range map[string][]byte{
		groupKey: []byte(recoveredGroup(s.group, s.RaftID, time.Now())),
		termKey:  binary.BigEndian.AppendUint64(nil, s.nextTerm()),
		olderKey: nil,
	} {
		if err := tx.Bucket([]byte(stableBucket)).Put([]byte(key), withChecksum([]byte(key), value)); err != nil {
			return err
		}
	}
	return nil
}
