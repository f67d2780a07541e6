package controllercore

import (
	"encoding/json"
	"math"
	"slices"
)

// Detecting a store that comes back older.
//
// A store that has been restored from a backup looks like any other. The only evidence is that some
// broker has seen more than the store holds:
//
//  1. Every step of the metadata stream has a [StoreVersion]. The controller stores it after the
//     step's other writes, and before any broker is told of the step.
//  2. Each broker keeps the last version that it applied in its data directory.
//  3. Every poll carries that version. The controller serves the poll only if the store's history
//     includes it. Otherwise it starts the recovery in restore.go.
//
// A counter alone would not do: a restored store keeps counting, and would soon overtake a broker
// that returns late. So each term has a random id, and the store keeps the last version of each
// recent term.

const (
	// StoreVersionKey holds the [StoreVersion] of the latest step. Every write of a term is
	// conditional on it, so a term ends if the store goes back while it runs.
	StoreVersionKey = "/state/version"
	termHistoryKey  = "/state/terms"

	maxTermHistory = 64
	// maxSaneEpoch is far above any real epoch, and leaves room to add to one.
	maxSaneEpoch = math.MaxInt32 / 4
)

// StoreVersion names the state of the store after one step of the metadata stream.
type StoreVersion struct {
	StreamOffset
	Stamp
	Format int `json:"format"`
}

// Stamp is what a [StoreVersion] adds to a step's place in the stream. It is zero in the steps of a
// controller that keeps no versions.
type Stamp struct {
	// Term tells apart the terms that have one epoch because the store went back between them.
	Term int64 `json:"term"`
	// Time is when the step was decided, in Unix milliseconds.
	Time int64 `json:"time"`
	// MaxEpoch is the highest leader or partition epoch that any partition has had.
	MaxEpoch int32 `json:"max_epoch"`
	// NextProducerID is above every producer id that had been given out.
	NextProducerID int64 `json:"next_producer_id"`
}

// String returns the version as brokers keep it, or "" if it has no stamp.
func (v StoreVersion) String() string {
	if v.Term == 0 {
		return ""
	}
	return string(encode(v))
}

func parseStoreVersion(text []byte) (v StoreVersion, ok bool) {
	if json.Unmarshal(text, &v) != nil || v.Term == 0 || v.Epoch > maxSaneEpoch || v.MaxEpoch > maxSaneEpoch {
		return StoreVersion{}, false
	}
	return v, true
}

func (h Header) storeVersion() StoreVersion { return StoreVersion{h.Offset, h.Stamp, h.Format} }

// termHistory is the versions that the store has passed through.
type termHistory struct {
	Version int `json:"version"`
	// Since is the controller epoch from which Ended is complete. Earlier versions cannot be
	// checked, and are accepted.
	Since int32 `json:"since"`
	// Ended holds the last version of each earlier term, oldest first.
	Ended []StoreVersion `json:"ended"`
}

// loadHistory loads the history, and adds the last version of the previous term to it. A key that
// cannot be read counts as absent; at worst the store is then taken to be restored.
func (c *Core) loadHistory(keys map[string][]byte) {
	if decode(keys[termHistoryKey], stateVersion, &c.history) != nil {
		c.history = termHistory{Version: stateVersion}
	}
	if last, ok := parseStoreVersion(keys[StoreVersionKey]); ok {
		c.history.Ended = append(c.history.Ended, last)
		c.stamp.MaxEpoch = max(c.stamp.MaxEpoch, last.MaxEpoch)
	}
	if excess := len(c.history.Ended) - maxTermHistory; excess > 0 {
		c.history.Since = max(c.history.Since, c.history.Ended[excess-1].Epoch+1)
		c.history.Ended = c.history.Ended[excess:]
	}
}

// storeIncludes reports whether the store holds all that it held at version v.
func (c *Core) storeIncludes(v StoreVersion) bool {
	switch {
	case v.MaxEpoch > c.stamp.MaxEpoch:
		return false
	case v.Epoch < c.history.Since:
		return true
	case v.Epoch == c.cfg.Epoch:
		return v.Term == c.stamp.Term
	}
	return slices.ContainsFunc(c.history.Ended, func(last StoreVersion) bool {
		return last.Epoch == v.Epoch && last.Term == v.Term && last.Sequence >= v.Sequence
	})
}

// NeedsVersionCheck reports whether a poll with this store version must pass
// [Core.CheckStoreVersion] before it is served, which it must unless the version is this term's own.
// That an earlier poll of the same broker passed proves nothing: it may have been delayed since
// before the backup was taken.
func (s *Stream) NeedsVersionCheck(version string) bool {
	seen, ok := parseStoreVersion([]byte(version))
	return ok && (s.image == nil || seen.Term != s.image.Stamp.Term)
}

// lastChangeBefore returns the time of the store's last step that is no later than t, or zero.
func (c *Core) lastChangeBefore(t int64) (latest int64) {
	for _, last := range c.history.Ended {
		if last.Time <= t {
			latest = max(latest, last.Time)
		}
	}
	return latest
}

// flushVersion writes the step's store version, and with a term's first step the history. It must
// be the last of a step's writes.
func (c *Core) flushVersion(s *Step) {
	if s.Delta == nil {
		return
	}
	version := Write{StoreVersionKey, encode(s.Delta.storeVersion())}
	if s.Delta.Offset.Sequence == 1 {
		s.write(Write{termHistoryKey, encode(c.history)}, version)
	} else {
		s.write(version)
	}
}
