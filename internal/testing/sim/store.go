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

// store is ZooKeeper or etcd: consistent itself, but at the far end of the network.
type store struct {
	w        *world
	keys     map[string][]byte
	sessions []*session // by broker id
	// admitted holds, by broker id, the epoch of the life that the controller has recorded.
	admitted []int64
	// shown holds, by broker id, the epoch of the last registration that a controller has read.
	shown []int64

	// versions holds every version that has been stored, in order, whatever became of it.
	versions []string
	terms    int64

	// holder has /controller, and epoch fences every write.
	holder *session
	epoch  int32
	// watcher is the term of that epoch, and changed the keys that it has yet to read.
	watcher *term
	changed map[string]bool
}

// session is one registration of a broker.
type session struct {
	controllercore.Registration
	by    *process
	try   int
	heard time.Duration
}

func newStore(w *world) *store {
	return &store{
		w: w, keys: map[string][]byte{}, changed: map[string]bool{},
		sessions: make([]*session, w.brokers+1), admitted: make([]int64, w.brokers+1), shown: make([]int64, w.brokers+1),
	}
}

// register returns nil while another data directory, or a later try, holds the id.
func (s *store) register(p *process, try int) *session {
	held := s.sessions[p.id]
	if p.dead || held != nil && (held.DirectoryID != p.disk.id || held.by == p && held.try > try) {
		return nil
	}
	if s.holder == held {
		s.holder = nil
	}
	counter := controllercore.BrokerEpochKey(p.id)
	epoch := controllercore.NextBrokerEpoch(s.keys[counter], s.keys[controllercore.BrokerRecordKey(p.id)])
	next := &session{controllercore.Registration{ID: p.id, Addr: "broker", Epoch: epoch, DirectoryID: p.disk.id, DiskFull: p.full}, p, try, s.w.clock}
	p.recordEpoch(&next.Registration)
	epoch = next.Epoch
	s.sessions[p.id], p.lastEpoch = next, epoch
	s.write(controllercore.Write{Key: counter, Value: controllercore.EncodeEpoch(epoch)})
	s.write(controllercore.Write{Key: controllercore.BrokerKey(p.id), Value: next.Encode(s.w.now())})
	s.w.tracef("broker %d registers with epoch %d", p.id, epoch)
	s.expireLater(next)
	return next
}

func (s *store) live(life *session) bool { return life != nil && s.sessions[life.ID] == life }

func (s *store) expireLater(life *session) {
	s.w.after(life.heard+sessionTimeout-s.w.clock, func() {
		switch {
		case !s.live(life):
		case life.heard+sessionTimeout > s.w.clock:
			s.expireLater(life)
		default:
			s.w.note("session expired", "broker %d", life.ID)
			s.close(life)
		}
	})
}

func (s *store) close(life *session) {
	if !s.live(life) {
		return
	}
	if s.holder == life {
		s.holder = nil
	}
	s.sessions[life.ID] = nil
	s.write(controllercore.Write{Key: controllercore.BrokerKey(life.ID)})
}

// raiseEpoch begins a term if /controller is free, or with force even if it is not.
// It returns the keys to load, or nil.
func (s *store) raiseEpoch(t *term, force bool) map[string][]byte {
	if !s.live(t.life) || s.holder != nil && s.holder != t.life && !force {
		return nil
	}
	s.epoch++
	s.terms++
	t.id = s.terms
	if s.watcher != nil {
		s.watcher.fenced = true
	}
	s.holder, s.watcher, t.epoch = t.life, t, s.epoch
	clear(s.changed)
	s.showRegistrations()

	keys, dirs := map[string][]byte{}, controllercore.LoadedDirs()
	for key, value := range s.keys {
		if slices.Contains(dirs, path.Dir(key)) {
			keys[key] = value
		}
	}
	for _, key := range controllercore.FurtherKeys(keys) {
		if value, ok := s.keys[key]; ok {
			keys[key] = value
		}
	}
	return keys
}

// commit stores groups of writes as one transaction, unless the term is fenced.
func (s *store) commit(t *term, groups [][]controllercore.Write, answers []controllercore.Answer) bool {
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
	if s.keys[w.Key] = w.Value; w.Value == nil {
		maps.DeleteFunc(s.keys, func(key string, _ []byte) bool { return key == w.Key || strings.HasPrefix(key, w.Key+"/") })
	}
	if t := s.watcher; t != nil && slices.Contains(controllercore.WatchedDirs(), path.Dir(w.Key)) {
		s.changed[w.Key] = true
		if d, ok := s.w.transit(storeID, t.p.id); ok { // or else a heartbeat brings the news
			t.p.after(d, t.alert)
		}
	}
	for id := range brokerkit.BrokerID(len(s.admitted)) {
		if w.Key == controllercore.BrokerRecordKey(id) {
			s.admitted[id] = controllercore.NextBrokerEpoch(nil, w.Value) - 1
		}
	}
	switch w.Key {
	case controllercore.StoreVersionKey:
		s.versions = append(s.versions, string(w.Value))
	case controllercore.TermKey:
		s.epoch = controllercore.NextControllerEpoch(nil, w.Value) - 1
		s.watcher.fenced = true
	}
	for _, l := range s.w.ledgers {
		l.stored(w)
	}
}

// news returns the present values of the watched keys that have changed.
func (s *store) news(t *term) map[string][]byte {
	if t != s.watcher {
		return nil
	}
	values := map[string][]byte{}
	for key := range s.changed {
		values[key] = s.keys[key]
	}
	clear(s.changed)
	s.showRegistrations()
	return values
}

func (s *store) showRegistrations() {
	for id, life := range s.sessions {
		if life != nil {
			s.shown[id] = life.Epoch
		}
	}
}
