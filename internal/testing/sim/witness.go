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

// registry is the oracle of groups. It learns what coordinators answer and append, and
// from the journal's ledger what is committed. Like the ledger, it excuses a loss only
// between eras.
type registry struct {
	w *world
	// commits holds every commit that reached a coordinator. Its offset is its index plus one.
	commits []commit
	// shown holds, by group, the offsets that were acknowledged or fetched.
	shown            map[string][]showing
	lastAcknowledged map[string]int64
	owners           map[tenure]string
	// confirmations numbers those of every coordinator.
	confirmations uint64
}

type commit struct {
	by    coordinatorcore.Membership
	share int32
	place // zero unless it was appended
}

// place is a batch and its offset in the journal.
type place struct {
	batch record
	at    int64
}

type showing struct {
	epoch, share int32
	offset       int64
}

// tenure is one share in one generation.
type tenure struct {
	era        *era
	group      string
	generation int32
	share      byte
}

func newRegistry(w *world) *registry {
	return &registry{w: w, shown: map[string][]showing{}, lastAcknowledged: map[string]int64{}, owners: map[tenure]string{}}
}

// witness watches one coordinator for the registry. It knows whom that has deposed only
// from its journal and its answers.
type witness struct {
	*registry
	epoch int32
	// stored and generation are by group: its last record, and the newest generation
	// that was stored or announced.
	stored     map[string]*kmsg.GroupMetadataValue
	generation map[string]int32
	// planned has, by group, the first record of the generation that is stored.
	planned map[string]place
	// holders has the last member to join with each instance id.
	holders map[string]string
	gone    map[string]bool
}

func (r *registry) newWitness(epoch int32) *witness {
	return &witness{
		registry: r, epoch: epoch, stored: map[string]*kmsg.GroupMetadataValue{}, generation: map[string]int32{},
		planned: map[string]place{}, holders: map[string]string{}, gone: map[string]bool{},
	}
}

func (t *witness) era() *era { return t.w.journal.era(t.epoch) }

func (t *witness) committed(p place) bool {
	promises := t.era().promises
	return p.batch.id != 0 && p.at < int64(len(promises)) && promises[p.at].record == p.batch
}

func isOffset(rec logrecord.Record) bool { return rec.Key[1] <= 1 }

func (t *witness) replayed(rec logrecord.Record, in place) {
	if isOffset(rec) {
		return
	}
	var key kmsg.GroupMetadataKey
	var value kmsg.GroupMetadataValue
	if err := errors.Join(key.ReadFrom(rec.Key), value.ReadFrom(rec.Value)); err != nil {
		t.w.failf("a group's record cannot be read: %w", err)
	}
	sameShare := func(a, b kmsg.GroupMetadataValueMember) bool { return slices.Equal(a.Assignment, b.Assignment) }
	switch last := t.stored[key.Group]; {
	case last == nil || value.Generation > last.Generation:
		t.planned[key.Group] = in
	case value.Generation < last.Generation:
		t.w.failf("the journal takes group %s back from generation %d to %d", key.Group, last.Generation, value.Generation)
	case !slices.EqualFunc(last.Members, value.Members, sameShare):
		t.w.failf("the journal has two plans for generation %d of group %s", value.Generation, key.Group)
	}
	t.stored[key.Group], t.generation[key.Group] = &value, max(t.generation[key.Group], value.Generation)
}

func (t *witness) appended(rec logrecord.Record, in place) {
	if !isOffset(rec) {
		t.replayed(rec, in)
		return
	}
	var value kmsg.OffsetCommitValue
	if err := value.ReadFrom(rec.Value); err != nil {
		t.w.failf("an offset's record cannot be read: %w", err)
		return
	}
	c := &t.commits[value.Offset-1]
	c.place = in
	if why := t.deposed(c.by); why != "" {
		t.w.failf("the coordinator of epoch %d took a commit from %+v, though %s", t.epoch, c.by, why)
	}
}

// deposed says why a member may no longer commit, or nothing.
func (t *witness) deposed(who coordinatorcore.Membership) string {
	stored := t.stored[who.Group]
	isWho := func(m kmsg.GroupMetadataValueMember) bool { return m.MemberID == who.MemberID }
	switch {
	case who.Generation < t.generation[who.Group]:
		return "a later generation had begun"
	case t.gone[who.MemberID]:
		return "it had left"
	case cmp.Or(t.holders[who.InstanceID], who.MemberID) != who.MemberID:
		return "another had its instance id"
	case stored != nil && stored.Generation == who.Generation && !slices.ContainsFunc(stored.Members, isWho):
		return "the journal has that generation without it"
	}
	return ""
}

func (t *witness) joined(who coordinatorcore.Membership) {
	t.generation[who.Group] = max(t.generation[who.Group], who.Generation)
	if who.InstanceID != "" {
		t.holders[who.InstanceID] = who.MemberID
	}
}

func (t *witness) left(who coordinatorcore.Membership) { t.gone[who.MemberID] = true }

// assigned takes a static member's successor for the same owner.
func (t *witness) assigned(who coordinatorcore.Membership, assignment []byte) {
	if stored := t.stored[who.Group]; stored == nil || stored.Generation != who.Generation || !t.committed(t.planned[who.Group]) {
		t.w.failf("%+v was given its share of a plan that is not committed", who)
	}
	name := cmp.Or(who.InstanceID, who.MemberID)
	for _, share := range assignment {
		key := tenure{t.era(), who.Group, who.Generation, share}
		if owner := t.owners[key]; owner != "" && owner != name {
			t.w.failf("%s and %s own share %d in generation %d of group %s", owner, name, share, who.Generation, who.Group)
		}
		t.owners[key] = name
	}
}

// asked returns the offset for a commit that has arrived.
func (t *witness) asked(who coordinatorcore.Membership, share int32) int64 {
	if t.deposed(who) != "" {
		t.w.note("commit from the deposed", "%+v", who)
	}
	t.commits = append(t.commits, commit{by: who, share: share})
	return int64(len(t.commits))
}

func (t *witness) answered(offset int64, err error) {
	c := t.commits[offset-1]
	switch {
	case err == nil:
		t.w.note("commit acknowledged", "%d from %+v in epoch %d", offset, c.by, t.epoch)
		t.show(c.by.Group, c.share, offset)
		t.lastAcknowledged[c.by.Group] = max(t.lastAcknowledged[c.by.Group], offset)
	case c.batch.id != 0:
		t.w.note("commit in doubt", "%d: %v", offset, err)
	}
}

// show takes an offset that a client has been told of, which the journal must have committed.
func (t *witness) show(group string, share int32, offset int64) {
	switch c := t.commits[offset-1]; {
	case c.by.Group != group || c.share != share:
		t.w.failf("offset %d was shown for share %d of group %s, and is from %+v", offset, share, group, c)
	case !t.committed(c.place):
		t.w.failf("the coordinator of epoch %d showed offset %d, which is not committed: %+v", t.epoch, offset, c)
	}
	t.shown[group] = append(t.shown[group], showing{t.epoch, share, offset})
}

// fetching returns the check of a fetch that has just arrived. It must find all that any
// coordinator of its era has shown, or else never be answered.
func (t *witness) fetching(group string) func([]coordinatorcore.Offset) (stale error) {
	var want [shares]int64
	for _, s := range t.shown[group] {
		if t.w.journal.era(s.epoch) == t.era() {
			want[s.share] = max(want[s.share], s.offset)
		}
	}
	return func(found []coordinatorcore.Offset) error {
		var got [shares]int64
		for _, o := range found {
			got[o.Partition] = o.Offset
			t.show(group, o.Partition, o.Offset)
		}
		t.w.note("offsets fetched", "%v of group %s in epoch %d", got, group, t.epoch)
		for share := range shares {
			if got[share] < want[share] {
				t.w.stats["zombie read an old offset"]++
				return fmt.Errorf("share %d of group %s went back from offset %d to %d in epoch %d", share, group, want[share], got[share], t.epoch)
			}
		}
		return nil
	}
}
