package coordinatorcore

import (
	"cmp"
	"errors"
	"fmt"
	"time"
	"weak"

	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/sharegroupcore"
	"github.com/brokerkit/brokerkit/log/record"
)

// Share groups (KIP-932)
//
// Package sharegroupcore has their rules. The files share*.go put such a group into a shard, where
// it shares ids, limits and the journal with the other kinds.
//
// A group is a share group for as long as the journal has any record of that kind. Its classic
// fields are then those of an empty group. It never changes its kind, has no offsets, and stays
// until it is deleted.
//
// Its group epoch fences requests about its share state. So a new group begins above the epochs of
// those that the shard has deleted, any of which may have had the same id and left a request
// behind. Compaction makes a replay forget those epochs, but only long after such requests.

// shareType is the protocol type of every share group.
const shareType = "share"

var errShareGroup = fmt.Errorf("%w: it is a share group", ErrGroupNotFound)

// ShareOptions configures share groups. Zero selects Kafka's default.
type ShareOptions struct {
	// Topics returns the cluster's topics as they are now, and never nil. It must not block.
	Topics       func() *consumercore.Topics
	MaxGroupSize int
	// Timings, unless nil, returns a group's own timings. It must not block.
	Timings func(group string) ShareTimings
}

// ShareTimings is the timings of one share group. Zero selects Kafka's default.
type ShareTimings struct {
	SessionTimeout, HeartbeatInterval time.Duration
	// AssignmentInterval is the least time between two assignments that move partitions.
	AssignmentInterval time.Duration
}

func (s *Shard) shareTimings(g *group) (t ShareTimings) {
	if s.opts.Share.Timings != nil {
		t = s.opts.Share.Timings(g.id)
	}
	return ShareTimings{
		SessionTimeout:     positiveOr(t.SessionTimeout, 45*time.Second),
		HeartbeatInterval:  positiveOr(t.HeartbeatInterval, 5*time.Second),
		AssignmentInterval: positiveOr(t.AssignmentInterval, time.Second),
	}
}

// A shareGroup is a [sharegroupcore.Group] and what the shard keeps for it in memory only.
type shareGroup struct {
	*sharegroupcore.Group
	sessions map[string]*shard.Timer // by member id; filled once the replay has ended
	// deletions counts the entries deleted from sessions since it was last repacked.
	deletions int

	// assignmentTimer makes the group notice changes of topics, and then assign.
	assignmentTimer shard.Timer
	// noticed is the topics as it last saw them. An idle group does not keep them in memory.
	noticed weak.Pointer[consumercore.Topics]
	// lastMove is when an assignment last moved partitions.
	lastMove time.Time
	// failure is why the group's topics or targets were last not stored, or nil.
	failure error

	stateJobs
}

// ShareHeartbeatRequest is a heartbeat and its group.
type ShareHeartbeatRequest struct {
	Group string
	sharegroupcore.Heartbeat
}

// ShareHeartbeatResult answers a heartbeat.
type ShareHeartbeatResult struct {
	sharegroupcore.Reply
	// Interval is when to send the next. It is zero for a member that has left.
	Interval time.Duration
}

func (s *Shard) shareEnv() sharegroupcore.Env {
	return sharegroupcore.Env{Now: s.Now(), Topics: s.opts.Share.Topics()}
}

// ShareHeartbeat replies once all that the reply rests on is committed.
func (s *Shard) ShareHeartbeat(req ShareHeartbeatRequest, reply func(ShareHeartbeatResult, error)) {
	if err := cmp.Or(s.checkShareRequest(req.Group), req.Check()); err != nil {
		reply(ShareHeartbeatResult{}, err)
		return
	}
	g := s.groups[req.Group]
	decided, changes, err := s.decideShareHeartbeat(g, &req)
	if err != nil {
		s.Submit(&write{Entity: g, Done: shard.RefuseWith(reply, err)})
		return
	}
	g = s.ensureGroup(req.Group)
	if sg := g.share; sg != nil && sg.Has(req.MemberID) {
		s.SetTimer(sg.sessions[req.MemberID], s.shareTimings(g).SessionTimeout)
		if sg.noticed.Value() != s.opts.Share.Topics() && !sg.assignmentTimer.Running() {
			s.scheduleShareAssignment(g)
		}
	}
	memberID := req.MemberID
	s.Submit(&write{Entity: g, Changes: shareChanges(changes), Done: func(err error) {
		if err != nil {
			s.removeIfUnused(g)
			reply(ShareHeartbeatResult{}, err)
			return
		}
		result := ShareHeartbeatResult{Reply: decided}
		if decided.Epoch != consumercore.LeaveEpoch {
			result.Interval = s.shareHeartbeatInterval(g, memberID)
		}
		reply(result, nil)
	}})
}

func (s *Shard) checkShareRequest(group string) error {
	if s.opts.Share == nil {
		return fmt.Errorf("%w: this coordinator does not serve share groups", ErrInvalidRequest)
	}
	return checkGroupID(group)
}

// decideShareHeartbeat changes nothing. The group may be nil.
func (s *Shard) decideShareHeartbeat(g *group, req *ShareHeartbeatRequest) (sharegroupcore.Reply, []sharegroupcore.Change, error) {
	joins := req.Epoch == consumercore.JoinEpoch
	core, err := s.shareCoreOf(g, joins)
	switch {
	case err != nil:
		return sharegroupcore.Reply{}, nil, err
	case joins && g != nil && g.share.isAdministered():
		return sharegroupcore.Reply{}, nil, ErrBusy
	}
	reply, changes, err := core.Heartbeat(s.shareEnv(), &req.Heartbeat)
	if err != nil {
		return reply, nil, asLimit(err)
	}
	limit := positiveOr(s.opts.Share.MaxGroupSize, 200)
	if !core.Has(req.MemberID) && core.Len() >= limit {
		return reply, nil, fmt.Errorf("%w: the limit is %d members", ErrGroupFull, limit)
	}
	return reply, changes, s.checkShareLimits(req.Group, core, changes)
}

// shareCoreOf returns the rules of a group, which may be nil. If it is and mayCreate is set, they
// are those of a group without records.
func (s *Shard) shareCoreOf(g *group, mayCreate bool) (*sharegroupcore.Group, error) {
	switch {
	case g == nil && mayCreate:
		return sharegroupcore.NewGroupAfter(s.deletedShareEpoch), nil
	case g == nil:
		return nil, ErrGroupNotFound
	case g.share == nil:
		return nil, fmt.Errorf("%w: it is not a share group", ErrGroupNotFound)
	}
	return g.share.Group, nil
}

func asLimit(err error) error {
	if errors.Is(err, sharegroupcore.ErrTooManyPartitions) {
		return fmt.Errorf("%w: %w", ErrLimit, err)
	}
	return err
}

// checkShareLimits checks what changes would add to a group, which need not exist yet.
func (s *Shard) checkShareLimits(id string, core *sharegroupcore.Group, changes []sharegroupcore.Change) error {
	if len(changes) == 0 {
		return nil
	}
	members, bytes := core.Growth(changes)
	more := Usage{Members: int64(members), Bytes: bytes}
	switch {
	case s.groups[id] == nil:
		return s.checkLimits(forNewGroup, more.Plus(groupUsage(id)).Plus(Usage{Bytes: shareGroupBytes}))
	case members > 0:
		return s.checkLimits(forGroup, more)
	}
	return s.checkLimits(forMember, more)
}

func shareChanges(changes []sharegroupcore.Change) []change {
	wrapped := make([]change, len(changes))
	for i := range changes {
		wrapped[i] = change{kind: changeShare, share: &changes[i]}
	}
	return wrapped
}

// ShareDescription is what [Shard.DescribeShareGroup] tells of a group.
type ShareDescription struct {
	sharegroupcore.Description
	State State
	// AssignmentError is why some partitions are not assigned, if a step towards that has failed.
	AssignmentError error
}

// DescribeShareGroup replies with a share group's state and members.
func (s *Shard) DescribeShareGroup(id string, reply func(ShareDescription, error)) {
	g := s.groups[id]
	core, err := s.shareCoreOf(g, false)
	if err != nil {
		s.Submit(&write{Entity: g, Done: shard.RefuseWith(reply, err)})
		return
	}
	d := ShareDescription{Description: core.Describe(), State: g.summary().State}
	d.AssignmentError = errors.Join(g.share.failure, g.share.stateFailure)
	s.Submit(&write{Entity: g, Done: shard.ReplyWith(reply, d)})
}

// SharePartitions replies with the partitions in which a group has share state, sorted. Any other
// kind of group has none.
func (s *Shard) SharePartitions(id string, reply func([]sharegroupcore.Partition, error)) {
	g := s.groups[id]
	var partitions []sharegroupcore.Partition
	if g != nil && g.share != nil {
		partitions = g.share.Initialized()
	}
	s.Submit(&write{Entity: g, Done: shard.ReplyWith(reply, partitions)})
}

func (sg *shareGroup) summary(id string) Summary {
	summary := Summary{Group: id, IsShare: true, State: Stable, ProtocolType: shareType, Generation: sg.Epoch()}
	if sg.Len() == 0 {
		summary.State = Empty
	}
	return summary
}

func (s *Shard) replayShare(rec record.Record) error {
	id, c, err := sharegroupcore.Decode(rec.Key, rec.Value)
	if err != nil {
		return fmt.Errorf("coordinator: the record at offset %d: %w", rec.Offset, err)
	}
	if s.groups[id] != nil || !c.IsTombstone() {
		s.applyShare(s.ensureGroup(id), c)
	}
	return nil
}

// applyShare is the part of [Shard.apply] for the records of share groups.
func (s *Shard) applyShare(g *group, c *sharegroupcore.Change) {
	if g.share == nil && c.IsTombstone() {
		return
	}
	sg := s.ensureShareGroup(g)
	if c.IsGroupEpoch() && c.IsTombstone() {
		s.deletedShareEpoch = max(s.deletedShareEpoch, sg.StateEpoch())
	}
	before := sg.usage()
	sg.Apply(c)
	s.usage = s.usage.Plus(sg.usage()).Minus(before)
	if s.started {
		s.updateShareTimers(g, c)
	}
	if s.dropShareGroupIfUnused(g) {
		s.EntityDeleted()
	}
}

func (s *Shard) ensureShareGroup(g *group) *shareGroup {
	if g.share == nil {
		g.share = &shareGroup{Group: sharegroupcore.NewGroup(), sessions: make(map[string]*shard.Timer)}
		g.share.assignmentTimer.Fire = func() { s.assignShareGroup(g) }
		g.share.stateTimer.Fire = func() { s.startStateJob(g) }
		s.usage = s.usage.Plus(g.share.usage())
	}
	return g.share
}

// dropShareGroupIfUnused makes a group without records no longer a share group. It reports whether
// it has also removed the group.
func (s *Shard) dropShareGroupIfUnused(g *group) bool {
	sg := g.share
	if sg.HasRecords() {
		return false
	}
	s.StopTimer(&sg.assignmentTimer)
	s.StopTimer(&sg.stateTimer)
	s.usage = s.usage.Minus(sg.usage())
	g.share = nil
	return s.removeIfUnused(g)
}

// shareGroupBytes estimates the memory of a share group's structs and empty maps.
const shareGroupBytes = 2048

// usage is zero for nil.
func (sg *shareGroup) usage() Usage {
	if sg == nil {
		return Usage{}
	}
	return Usage{Members: int64(sg.Len()), Bytes: shareGroupBytes + sg.Bytes()}
}
