package sim

import (
	"bytes"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// store models ZooKeeper or etcd. It is consistent, but reached over the faulty network.
type store struct {
	// restores counts the times that it has been replaced by a backup.
	restores int

	w        *world
	keys     map[string][]byte
	sessions []*session // by broker id
	// recordedEpochs holds, by broker id, the epoch of the session that the controller has recorded.
	recordedEpochs []int64
	// readEpochs holds, by broker id, the epoch of the last registration that a controller has read.
	readEpochs []int64

	// versions holds every version that has been stored, in order, even those that a restore undid.
	versions []string
	terms    int64

	// controllerSession holds /controller. epoch is the controller epoch, which fences every write.
	controllerSession *session
	epoch             int32
	// activeTerm is the term of that epoch, and changed the keys that it has yet to read.
	activeTerm *controllerTerm
	changed    map[string]bool
}

// session is one registration of a broker.
type session struct {
	controllercore.Registration
	by            *process
	try           int
	lastHeartbeat time.Duration
}

func newStore(w *world) *store {
	return &store{
		w: w, keys: map[string][]byte{}, changed: map[string]bool{},
		sessions: make([]*session, w.brokers+1), recordedEpochs: make([]int64, w.brokers+1), readEpochs: make([]int64, w.brokers+1),
	}
}

// register returns nil while another data directory, or a later try, holds the id.
func (s *store) register(p *process, try int) *session {
	held := s.sessions[p.id]
	if p.dead || held != nil && (held.DirectoryID != p.disk.id || held.by == p && held.try > try) {
		return nil
	}
	if s.controllerSession == held {
		s.controllerSession = nil
	}
	counter := controllercore.BrokerEpochKey(p.id)
	epoch := controllercore.NextBrokerEpoch(s.keys[counter], s.keys[controllercore.BrokerRecordKey(p.id)])
	next := &session{controllercore.Registration{ID: p.id, Addr: "broker", Epoch: epoch, DirectoryID: p.disk.id, DiskFull: p.full}, p, try, s.w.clock}
	p.recordEpoch(&next.Registration)
	epoch = next.Epoch
	s.sessions[p.id] = next
	p.lastEpoch = epoch
	s.write(controllercore.Write{Key: counter, Value: controllercore.EncodeEpoch(epoch)})
	s.write(controllercore.Write{Key: controllercore.BrokerKey(p.id), Value: next.Encode(s.w.now())})
	s.w.tracef("broker %d registers with epoch %d", p.id, epoch)
	s.expireLater(next)
	return next
}

func (s *store) live(sess *session) bool { return sess != nil && s.sessions[sess.ID] == sess }

func (s *store) expireLater(sess *session) {
	s.w.after(sess.lastHeartbeat+sessionTimeout-s.w.clock, func() {
		switch {
		case !s.live(sess):
		case sess.lastHeartbeat+sessionTimeout > s.w.clock:
			s.expireLater(sess)
		default:
			s.w.note("session expired", "broker %d", sess.ID)
			s.close(sess)
		}
	})
}

func (s *store) close(sess *session) {
	if !s.live(sess) {
		return
	}
	if s.controllerSession == sess {
		s.controllerSession = nil
	}
	s.sessions[sess.ID] = nil
	s.write(controllercore.Write{Key: controllercore.BrokerKey(sess.ID)})
}

// raiseEpoch begins a term if /controller is free, or with force even if it is not.
// It returns the keys to load, or nil.
func (s *store) raiseEpoch(t *controllerTerm, force bool) map[string][]byte {
	if !s.live(t.session) || s.controllerSession != nil && s.controllerSession != t.session && !force {
		return nil
	}
	s.epoch++
	s.terms++
	t.id = s.terms
	if s.activeTerm != nil {
		s.activeTerm.fenced = true
	}
	s.controllerSession = t.session
	s.activeTerm = t
	t.epoch = s.epoch
	clear(s.changed)
	s.markRegistrationsRead()

	keys := map[string][]byte{}
	dirs := controllercore.LoadedDirs()
	for key, value := range s.keys {
		if slices.Contains(dirs, path.Dir(key)) {
			keys[key] = value
		}
	}
	for _, key := range controllercore.LoadedKeys(keys) {
		if value, ok := s.keys[key]; ok {
			keys[key] = value
		}
	}
	return keys
}

// commit stores groups of writes as one transaction, unless the term is fenced.
func (s *store) commit(t *controllerTerm, groups [][]controllercore.Write, answers []controllercore.WriteBack) bool {
	if t.fenced {
		s.w.note("zombie controller fenced", "broker %d, controller epoch %d", t.p.id, t.epoch)
		return false
	}
	for _, w := range slices.Concat(groups...) {
		s.write(w)
	}
	for _, a := range answers {
		if bytes.Equal(s.keys[a.Key], a.Was) {
			s.write(a.Write)
		}
	}
	return true
}

func (s *store) write(w controllercore.Write) {
	s.keys[w.Key] = w.Value
	if w.Value == nil {
		maps.DeleteFunc(s.keys, func(key string, _ []byte) bool { return key == w.Key || strings.HasPrefix(key, w.Key+"/") })
	}
	if t := s.activeTerm; t != nil && slices.Contains(controllercore.WatchedDirs(), path.Dir(w.Key)) {
		s.changed[w.Key] = true
		if d, ok := s.w.latency(storeID, t.p.id); ok { // if the notification is lost, a heartbeat finds the change
			t.p.after(d, t.onStoreChange)
		}
	}
	for id := range brokerkit.BrokerID(len(s.recordedEpochs)) {
		if w.Key == controllercore.BrokerRecordKey(id) {
			s.recordedEpochs[id] = controllercore.NextBrokerEpoch(nil, w.Value) - 1
		}
	}
	switch w.Key {
	case controllercore.StoreVersionKey:
		s.versions = append(s.versions, string(w.Value))
	case controllercore.TermKey:
		s.epoch = controllercore.NextControllerEpoch(nil, w.Value) - 1
		s.activeTerm.fenced = true
	}
	for _, o := range s.w.oracles {
		o.observeWrite(w)
	}
}

// readChanges returns the present values of the watched keys that have changed.
func (s *store) readChanges(t *controllerTerm) map[string][]byte {
	if t != s.activeTerm {
		return nil
	}
	values := map[string][]byte{}
	for key := range s.changed {
		values[key] = s.keys[key]
	}
	clear(s.changed)
	s.markRegistrationsRead()
	return values
}

func (s *store) markRegistrationsRead() {
	for id, sess := range s.sessions {
		if sess != nil {
			s.readEpochs[id] = sess.Epoch
		}
	}
}
