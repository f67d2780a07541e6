package replica

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/syncx"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// The scrub reads every log from start to end, slowly, one after another, so that damage is
// repaired while the other copies are still sound. It notes in a file how far it has come, so that
// passes are completed even if the broker restarts more often than one takes.
const (
	scrubFile = "scrub"
	// scrubDelay leaves a broker that has just started to more urgent work.
	scrubDelay = time.Minute
	// scrubChunk is read at once. The rate limit charges each chunk at least scrubMinCost, which
	// spreads out the opening of many small logs.
	scrubChunk        = 1 << 20
	scrubMinCost      = 64 << 10
	scrubMinPause     = 50 * time.Millisecond
	scrubSaveInterval = 30 * time.Second
)

type scrubCounts struct{ passes, bytes atomic.Int64 }

// scrubProgress is what the file holds. A wrong value costs at most part of one pass.
type scrubProgress struct {
	// began is when the latest pass began, in Unix milliseconds.
	began int64
	// at and offset are where it has reached. The topic is empty once it has ended.
	at     brokerkit.TopicPartition
	offset int64
}

const scrubLayout = "%d %q %d %d\n"

type scrubber struct {
	m        *Manager
	rate     int64
	interval time.Duration

	progress, saved scrubProgress
	savedAt         time.Time
	// pendingPause is the pause that the rate limit calls for, and that is still too short to be
	// worth taking.
	pendingPause time.Duration
}

func (m *Manager) scrub(bytesPerSecond int64, interval time.Duration) {
	delay := min(interval, scrubDelay)
	if bytesPerSecond == 0 || !syncx.Sleep(m.ctx, delay) {
		return
	}
	s := &scrubber{m: m, rate: bytesPerSecond, interval: interval, savedAt: time.Now()}
	s.load()
	defer s.save()
	for m.ctx.Err() == nil {
		if s.progress.at.Topic == "" {
			syncx.Sleep(m.ctx, min(time.Until(time.UnixMilli(s.progress.began).Add(interval)), interval))
		}
		if all := m.Partitions(); len(all) > 0 {
			s.pass(all)
		} else { // perhaps because the broker has yet to join its cluster
			syncx.Sleep(m.ctx, delay)
		}
	}
}

func (s *scrubber) pass(all []*Partition) {
	if s.m.ctx.Err() != nil {
		return
	}
	if s.progress.at.Topic == "" {
		s.progress = scrubProgress{began: time.Now().UnixMilli()}
	}
	for _, p := range all {
		switch order := p.tp.Compare(s.progress.at); {
		case order < 0:
			continue
		case order > 0:
			s.progress.at, s.progress.offset = p.tp, 0
		}
		s.scrubLog(p)
		if s.m.ctx.Err() != nil {
			return
		}
	}
	s.progress = scrubProgress{began: s.progress.began}
	s.m.scrubbed.passes.Add(1)
	s.m.logger.Debug("scrubbed every log", "logs", len(all), "took", time.Since(time.UnixMilli(s.progress.began)))
	s.save()
}

// scrubLog goes as far as the log's present end, since it may grow faster than it is read.
func (s *scrubber) scrubLog(p *Partition) {
	p.mu.Lock()
	l := p.log
	intact := p.core.Status() == brokerkit.ReplicaIntact
	p.mu.Unlock()
	if l == nil || !intact {
		return
	}
	for end := l.EndOffset(); s.progress.offset < end && s.m.ctx.Err() == nil; {
		next, covered, err := l.Scrub(s.progress.offset, scrubChunk)
		if err != nil && !errors.Is(err, log.ErrClosed) {
			s.m.events.Log(slog.LevelError, "the scrub could not read a log", "", "partition", p.tp, "offset", s.progress.offset, "err", err)
		}
		if err != nil || next <= s.progress.offset {
			return
		}
		s.progress.offset = next
		s.m.scrubbed.bytes.Add(covered)
		s.pace(max(covered, scrubMinCost))
	}
}

func (s *scrubber) pace(bytes int64) {
	s.pendingPause += time.Duration(float64(bytes) / float64(s.rate) * float64(time.Second))
	if s.pendingPause < scrubMinPause {
		return
	}
	syncx.Sleep(s.m.ctx, s.pendingPause)
	s.pendingPause = 0
	if time.Since(s.savedAt) >= scrubSaveInterval {
		s.save()
	}
}

func (s *scrubber) path() string { return filepath.Join(s.m.dir.Path, scrubFile) }

// load resumes from the file. If that is missing or makes no sense, a new pass begins.
func (s *scrubber) load() {
	var p scrubProgress
	text, err := vfs.ReadFile(s.m.dir.FS, s.path())
	if err == nil {
		_, err = fmt.Sscanf(string(text), scrubLayout, &p.began, &p.at.Topic, &p.at.Partition, &p.offset)
	}
	if err == nil && p.offset >= 0 {
		s.progress = p
		s.saved = p
	}
}

func (s *scrubber) save() {
	p := s.progress
	if p == s.saved {
		return
	}
	s.saved = p
	s.savedAt = time.Now()
	text := fmt.Appendf(nil, scrubLayout, p.began, p.at.Topic, p.at.Partition, p.offset)
	if err := vfs.ReplaceFile(s.m.dir.FS, s.path(), text); err != nil {
		s.m.events.Log(slog.LevelWarn, "could not save the scrub's progress", "", "err", err)
	}
}
