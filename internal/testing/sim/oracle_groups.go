package sim

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/internal/coordinatorcore"
	logrecord "github.com/brokerkit/brokerkit/log/record"
)

// groupOracle checks the guarantees of groups across all coordinators. It learns what they answer
// and append, and learns from the journal's partitionOracle what is committed. Like that, it allows
// committed state to be lost only when a new history begins.
type groupOracle struct {
	w *world
	// commits holds every commit that reached a coordinator. Its offset is its index plus one.
	commits []commit
	// shown holds, by group, the offsets that were acknowledged or fetched.
	shown            map[string][]shownOffset
	lastAcknowledged map[string]int64
	owners           map[ownership]string
	// confirmations is the number of the last leadership confirmation that any coordinator began.
	confirmations uint64
}

type commit struct {
	by              coordinatorcore.Membership
	share           int32
	history         *history // of the coordinator that it reached
	refusal         refusal
	journalLocation // zero unless it was appended
}

// A refusal is why a commit must not take effect. The zero value allows it.
type refusal struct {
	why string
	// epoch is the first whose coordinator knows why. One that has been deposed without knowing it
	// may append the commit, but that record must never be acknowledged, fetched or loaded.
	epoch int32
}

// journalLocation is a batch and its offset in the journal.
type journalLocation struct {
	batch record
	at    int64
}

type shownOffset struct {
	epoch, partition int32
	offset           int64
}

// ownership identifies one partition in one generation, which may have only one owner.
type ownership struct {
	history    *history
	group      string
	generation int32
	partition  byte
}

func newGroupOracle(w *world) *groupOracle {
	return &groupOracle{w: w, shown: map[string][]shownOffset{}, lastAcknowledged: map[string]int64{}, owners: map[ownership]string{}}
}

// coordinatorOracle is the groupOracle's view of one coordinator. It works out which members that
// coordinator has fenced from its journal and its answers alone, and never reads its state.
type coordinatorOracle struct {
	*groupOracle
	epoch int32
	// stored and generation are by group: its last record, and the newest generation
	// that was stored or announced.
	stored     map[string]*kmsg.GroupMetadataValue
	generation map[string]int32
	// planLocations has, by group, the first record of the generation that is stored.
	planLocations map[string]journalLocation
	// instanceOwners has the last member to join with each instance id.
	instanceOwners map[string]string
	departed       map[string]bool
}

func (o *groupOracle) newCoordinatorOracle(epoch int32) *coordinatorOracle {
	return &coordinatorOracle{
		groupOracle: o, epoch: epoch, stored: map[string]*kmsg.GroupMetadataValue{}, generation: map[string]int32{},
		planLocations: map[string]journalLocation{}, instanceOwners: map[string]string{}, departed: map[string]bool{},
	}
}

func (o *coordinatorOracle) history() *history { return o.w.journal.historyOf(o.epoch) }

func (o *coordinatorOracle) committed(p journalLocation) bool {
	committed := o.history().committed
	return p.batch.id != 0 && p.at < int64(len(committed)) && committed[p.at].record == p.batch
}

func isOffset(rec logrecord.Record) bool { return rec.Key[1] <= 1 }

func (o *coordinatorOracle) replayed(rec logrecord.Record, in journalLocation) {
	if isOffset(rec) {
		o.checkAllowed(o.commitOf(rec), "loaded")
		return
	}
	if o.w.consumers != nil {
		return
	}
	var key kmsg.GroupMetadataKey
	var value kmsg.GroupMetadataValue
	if err := errors.Join(key.ReadFrom(rec.Key), value.ReadFrom(rec.Value)); err != nil {
		o.w.failf("a group's record cannot be read: %w", err)
	}
	sameShare := func(a, b kmsg.GroupMetadataValueMember) bool { return slices.Equal(a.Assignment, b.Assignment) }
	switch last := o.stored[key.Group]; {
	case last == nil || value.Generation > last.Generation:
		o.planLocations[key.Group] = in
	case value.Generation < last.Generation:
		o.w.failf("the journal takes group %s back from generation %d to %d", key.Group, last.Generation, value.Generation)
	case !slices.EqualFunc(last.Members, value.Members, sameShare):
		o.w.failf("the journal has two plans for generation %d of group %s", value.Generation, key.Group)
	}
	o.stored[key.Group] = &value
	o.generation[key.Group] = max(o.generation[key.Group], value.Generation)
}

func (o *coordinatorOracle) appended(rec logrecord.Record, in journalLocation) {
	if !isOffset(rec) {
		o.replayed(rec, in)
		return
	}
	c := o.commitOf(rec)
	c.journalLocation = in
	if o.epoch < c.refusal.epoch {
		o.w.note("zombie appended a former owner's commit", "%+v in epoch %d", c.by, o.epoch)
		return
	}
	o.checkAllowed(c, "took")
}

// commitOf returns the commit that an offset's record stores.
func (o *coordinatorOracle) commitOf(rec logrecord.Record) *commit {
	var value kmsg.OffsetCommitValue
	if err := value.ReadFrom(rec.Value); err != nil {
		o.w.failf("an offset's record cannot be read: %w", err)
		return &commit{}
	}
	return &o.commits[value.Offset-1]
}

// checkAllowed fails the run if the coordinator has acted on a commit that must not take effect.
func (o *coordinatorOracle) checkAllowed(c *commit, action string) {
	if c.refusal.why != "" && c.history == o.history() {
		o.w.failf("the coordinator of epoch %d %s a commit from %+v, though %s", o.epoch, action, c.by, c.refusal.why)
	}
}

// whyFenced returns why a member may no longer commit, or "" if it may.
func (o *coordinatorOracle) whyFenced(who coordinatorcore.Membership) string {
	stored := o.stored[who.Group]
	isWho := func(m kmsg.GroupMetadataValueMember) bool { return m.MemberID == who.MemberID }
	switch {
	case who.Generation < o.generation[who.Group]:
		return "a later generation had begun"
	case o.departed[who.MemberID]:
		return "it had left"
	case cmp.Or(o.instanceOwners[who.InstanceID], who.MemberID) != who.MemberID:
		return "another had its instance id"
	case stored != nil && stored.Generation == who.Generation && !slices.ContainsFunc(stored.Members, isWho):
		return "the journal has that generation without it"
	}
	return ""
}

func (o *coordinatorOracle) joined(who coordinatorcore.Membership) {
	o.generation[who.Group] = max(o.generation[who.Group], who.Generation)
	if who.InstanceID != "" {
		o.instanceOwners[who.InstanceID] = who.MemberID
	}
}

func (o *coordinatorOracle) left(who coordinatorcore.Membership) { o.departed[who.MemberID] = true }

// assigned checks an assignment that a member was given. All the processes of a static member count
// as one owner.
func (o *coordinatorOracle) assigned(who coordinatorcore.Membership, assignment []byte) {
	if stored := o.stored[who.Group]; stored == nil || stored.Generation != who.Generation || !o.committed(o.planLocations[who.Group]) {
		o.w.failf("%+v was given its share of a plan that is not committed", who)
	}
	name := cmp.Or(who.InstanceID, who.MemberID)
	for _, partition := range assignment {
		key := ownership{o.history(), who.Group, who.Generation, partition}
		if owner := o.owners[key]; owner != "" && owner != name {
			o.w.failf("%s and %s own share %d in generation %d of group %s", owner, name, partition, who.Generation, who.Group)
		}
		o.owners[key] = name
	}
}

// commitReceived returns the offset for a commit that has arrived.
func (o *coordinatorOracle) commitReceived(who coordinatorcore.Membership, partition int32, r refusal) int64 {
	if r.why != "" {
		o.w.note("commit from the deposed", "%+v", who)
	}
	o.commits = append(o.commits, commit{by: who, share: partition, history: o.history(), refusal: r})
	return int64(len(o.commits))
}

func (o *coordinatorOracle) commitAnswered(offset int64, err error) {
	c := o.commits[offset-1]
	switch {
	case err == nil:
		o.w.note("commit acknowledged", "%d from %+v in epoch %d", offset, c.by, o.epoch)
		o.show(c.by.Group, c.share, offset)
		o.lastAcknowledged[c.by.Group] = max(o.lastAcknowledged[c.by.Group], offset)
	case c.batch.id != 0:
		o.w.note("commit in doubt", "%d: %v", offset, err)
	}
}

// show records that a client was told of an offset, and checks that the journal has committed it.
func (o *coordinatorOracle) show(group string, partition int32, offset int64) {
	switch c := o.commits[offset-1]; {
	case c.by.Group != group || c.share != partition:
		o.w.failf("offset %d was shown for share %d of group %s, and is from %+v", offset, partition, group, c)
	case !o.committed(c.journalLocation):
		o.w.failf("the coordinator of epoch %d showed offset %d, which is not committed: %+v", o.epoch, offset, c)
	}
	o.checkAllowed(&o.commits[offset-1], "showed")
	o.shown[group] = append(o.shown[group], shownOffset{o.epoch, partition, offset})
}

// fetchReceived returns the check for an offset fetch that has just arrived. If the fetch is ever
// answered, it must be with offsets at least as new as those that any coordinator of its history
// has shown.
func (o *coordinatorOracle) fetchReceived(group string) func([]coordinatorcore.Offset) (stale error) {
	var want [maxGroupPartitions]int64
	for _, s := range o.shown[group] {
		if o.w.journal.historyOf(s.epoch) == o.history() {
			want[s.partition] = max(want[s.partition], s.offset)
		}
	}
	return func(found []coordinatorcore.Offset) error {
		var got [maxGroupPartitions]int64
		for _, offset := range found {
			got[offset.Partition] = offset.Offset
			o.show(group, offset.Partition, offset.Offset)
		}
		o.w.note("offsets fetched", "%v of group %s in epoch %d", got, group, o.epoch)
		for partition := range maxGroupPartitions {
			if got[partition] < want[partition] {
				o.w.stats["zombie read an old offset"]++
				return fmt.Errorf("share %d of group %s went back from offset %d to %d in epoch %d", partition, group, want[partition], got[partition], o.epoch)
			}
		}
		return nil
	}
}
