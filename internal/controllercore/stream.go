package controllercore

import (
	"cmp"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit"
)

// The metadata stream.
//
// The stream carries the controller's decisions to every broker. The goal is that each broker
// applies only states that are in the store, in order, whatever the network and failovers do.
//
// Each [Step] that brokers must know of has a [Delta]. Deltas are numbered by controller epoch and
// then by sequence, and a term's first is full: it holds all the metadata. The controller publishes
// a delta to its [Stream] once the step's writes have succeeded.
//
// Brokers pull. A poll names the last delta that the broker applied, and the reply has the deltas
// after it. A broker gets one full image instead if it has just registered, if the controller has
// changed, or if it is further behind than the stream keeps. So a new controller needs to know
// nothing of what the last one sent, and a slow broker holds up nobody.
//
// Each broker's [StreamReader] enforces the invariants:
//
//   - It never goes backwards, so a repeated delta, or one from a controller older than the latest
//     that it has heard from, is ignored.
//   - It accepts a partial delta only as the direct successor of the last, so nothing is skipped.
//   - It accepts only deltas that list this broker under its current broker epoch. So a restarted
//     broker takes no role until the controller has dealt with the restart.

// streamHistory is how many deltas a broker may fall behind before it is sent a full image.
const streamHistory = 64

// StreamOffset orders the metadata stream, across controllers.
type StreamOffset struct {
	Epoch    int32 `json:"epoch"`
	Sequence int64 `json:"sequence"`
}

// Compare orders by controller epoch, then by sequence.
func (p StreamOffset) Compare(other StreamOffset) int {
	return cmp.Or(cmp.Compare(p.Epoch, other.Epoch), cmp.Compare(p.Sequence, other.Sequence))
}

func (p StreamOffset) next() StreamOffset { return StreamOffset{p.Epoch, p.Sequence + 1} }

// Poll is a broker's request for the stream.
type Poll struct {
	From Caller `json:"from"`
	// After names the last delta applied under this broker epoch, or is zero.
	After StreamOffset `json:"after"`
}

// Stream is the controller's end of the metadata stream. It holds only what is
// already in the store. The zero value is empty.
type Stream struct {
	image  *Image
	recent []*Delta // consecutive, ending at image.Offset
}

// Publish appends the delta of a [Step] whose writes have all succeeded.
func (s *Stream) Publish(d *Delta) {
	s.image = s.image.apply(d)
	if len(s.recent) == streamHistory {
		s.recent = slices.Delete(s.recent, 0, 1)
	}
	s.recent = append(s.recent, d)
}

// Image returns all that has been published, or nil if nothing has.
func (s *Stream) Image() *Image { return s.image }

// Serve returns what the polling broker lacks. That is nothing if it is up to
// date, is ahead of this controller, or has not been admitted under its epoch.
func (s *Stream) Serve(p Poll) []*Delta {
	if s.image == nil || !containsBroker(s.image.Brokers, p.From) || p.After.Compare(s.image.Offset) >= 0 {
		return nil
	}
	missed := s.image.Offset.Sequence - p.After.Sequence
	if p.After.Epoch != s.image.Offset.Epoch || p.After.Sequence < 0 || missed > int64(len(s.recent)) {
		return []*Delta{s.image.fullDelta().forBroker(p.From.ID)}
	}
	var deltas []*Delta
	for _, d := range s.recent[len(s.recent)-int(missed):] {
		deltas = append(deltas, d.forBroker(p.From.ID))
	}
	return deltas
}

// StreamReader is a broker's end of the metadata stream. It tolerates deltas that
// are lost, repeated, reordered or sent by a fenced controller.
type StreamReader struct {
	self  Caller
	image *Image
	// current is set once a full image has been accepted under self.Epoch.
	current bool
}

// NewStreamReader returns the follower of a broker that has not registered yet.
func NewStreamReader(id brokerkit.BrokerID) *StreamReader { return &StreamReader{self: Caller{ID: id}} }

// Registered tells the follower its broker's epoch. After a change it accepts
// only a full image.
func (f *StreamReader) Registered(epoch int64) {
	if epoch != f.self.Epoch {
		f.self.Epoch = epoch
		f.current = false
	}
}

// Poll returns the request to send next.
func (f *StreamReader) Poll() Poll {
	if !f.current {
		return Poll{From: f.self}
	}
	return Poll{From: f.self, After: f.image.Offset}
}

// Image returns all that has been accepted, or nil if nothing has.
func (f *StreamReader) Image() *Image { return f.image }

// Accept applies d, if it is the next step for this broker, and returns what
// the broker's replicas must apply.
func (f *StreamReader) Accept(d *Delta) (brokerkit.Update, bool) {
	switch {
	case !containsBroker(d.Brokers, f.self),
		f.image != nil && d.Offset.Compare(f.image.Offset) <= 0,
		!d.Full && (!f.current || d.Offset != f.image.Offset.next()),
		!f.image.canApply(d):
		return brokerkit.Update{}, false
	}
	u := f.update(d)
	f.image = f.image.apply(d)
	f.current = true
	return u, true
}

// update returns the part of d that concerns this broker's replicas. It must be called before d is
// applied to the image, so that it can leave out the removals that were already ordered.
func (f *StreamReader) update(d *Delta) brokerkit.Update {
	u := brokerkit.Update{
		ClusterID:      d.ClusterID,
		Format:         d.Format,
		StoreVersion:   d.storeVersion().String(),
		Restored:       d.Restored,
		BrokerEpoch:    f.self.Epoch,
		MoveRate:       d.MoveRate,
		Full:           d.Full,
		Peers:          make(map[brokerkit.BrokerID]brokerkit.Peer, len(d.Brokers)),
		BrokerSettings: map[string]string{},
		TopicSettings:  make(map[string]map[string]string, len(d.Topics)),
		Removals:       d.Removals[f.self.ID],
	}
	for _, b := range d.Brokers {
		u.Peers[b.ID] = brokerkit.Peer{Addr: b.Addr, Epoch: b.Epoch, ShuttingDown: b.ShuttingDown, DiskFull: b.DiskFull}
	}
	maps.Copy(u.BrokerSettings, d.Settings[AllBrokers])
	maps.Copy(u.BrokerSettings, d.Settings[f.self.ID])
	if !d.Full {
		u.Removals = slices.DeleteFunc(slices.Clone(u.Removals), func(r brokerkit.Removal) bool {
			_, ordered := slices.BinarySearchFunc(f.image.Removals[f.self.ID], r, compareRemovals)
			return ordered
		})
	}
	for _, t := range d.Topics {
		u.TopicSettings[t.Name] = t.Settings
		if t.Import != nil {
			if u.Imports == nil {
				u.Imports = map[string]*brokerkit.ImportState{}
			}
			u.Imports[t.Name] = t.Import
		}
		for _, p := range t.Partitions {
			if slices.Contains(p.Replicas, f.self.ID) {
				u.Partitions = append(u.Partitions, p)
			}
		}
	}
	return u
}

func containsBroker(brokers []Broker, who Caller) bool {
	return slices.ContainsFunc(brokers, func(b Broker) bool { return b.ID == who.ID && b.Epoch == who.Epoch })
}
