package log

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"
	"slices"

	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/record"
)

// Conditional appends.
//
// A condition is decided under appender.mu, against all that has been written, synced or not. Looking
// a key up may read the disk, or wait for the index to be built, so the caller does that before it
// takes the lock. Under the lock it need only search what has been appended since.
//
// The members of a commit group share a write unless one's condition could depend on an earlier one.
// Then the earlier are written first, so that no condition is decided by a write that goes on to
// fail. They all still share the sync.

// Condition is what must be true of a log for [Log.AppendIf] to append. Get one from [EndIs] or
// [LastIs].
type Condition struct {
	kind   conditionKind
	key    []byte
	offset int64
}

type conditionKind uint8

const (
	conditionOnEnd conditionKind = iota + 1
	conditionOnKey
)

// EndIs holds if the next record would get the given offset.
func EndIs(offset int64) Condition { return Condition{kind: conditionOnEnd, offset: offset} }

// LastIs holds if the last record with a key is at the given offset or, for -1, if the key is absent
// as [Log.Last] defines that. It needs [Options.IndexKeys]. The condition does not copy the key.
func LastIs(key []byte, offset int64) Condition {
	return Condition{kind: conditionOnKey, key: key, offset: offset}
}

// AppendIf is [Log.Append] if a condition holds, and otherwise gives a [ConflictError]. No other
// append comes between the test and the write. With no records, it only tests.
//
// The condition sees appends that have yet to be synced. A conflict is reported once the records
// that cause it can be read, and if their sync fails, its error is reported instead. If an open
// transaction keeps them from being read, the error is [ErrOpenTransaction].
func (l *Log) AppendIf(cond Condition, recs ...Record) (first int64, err error) {
	test := &conditionTest{log: l, Condition: cond}
	err = test.prepare()
	switch {
	case err != nil:
	case len(recs) > 0:
		first, err = l.appendRecords(test, recs)
	default:
		l.appender.mu.Lock()
		err = test.decide()
		first = l.EndOffset()
		l.appender.mu.Unlock()
	}
	if conflict, ok := errors.AsType[*ConflictError](err); ok {
		err = cmp.Or(l.awaitSafe(conflict.DecidedBelow), err)
	}
	if err != nil {
		return -1, l.wrap(err)
	}
	return first, nil
}

// AppendValidatedIf is [Log.AppendValidated] if a condition holds. A producer's retry is recognised
// first, and is not tested again. A refused batch uses no sequence number.
//
// It does not wait for the disk, so see [ConflictError.DecidedBelow]. [LastIs] takes the key's last
// record as [Log.LastCommitted] would at the end of the log, but gives [ErrOpenTransaction] if an open
// transaction has a later one. It waits for the key index to be built, so call [Log.IndexKeys] first.
func (l *Log) AppendValidatedIf(cond Condition, batch record.Batch, epoch int32) (Appended, error) {
	test := &conditionTest{log: l, Condition: cond, asLeader: true}
	_ = test.prepare() // If the batch is no retry, decide meets the same error.
	return l.appendChecked(batch, epoch, producerstate.Rules{Verification: producerstate.Unguarded}, test)
}

// conditionTest is the test of one append's condition.
type conditionTest struct {
	Condition
	log      *Log
	asLeader bool
	// earlier is what prepare found, if prepared is set.
	earlier  lastRecord
	prepared bool
}

func (t *conditionTest) check() error {
	switch {
	case t.kind == 0:
		return fmt.Errorf("the condition is from neither EndIs nor LastIs: %w", fs.ErrInvalid)
	case t.kind == conditionOnEnd && t.offset < 0, t.offset < -1:
		return fmt.Errorf("the condition's offset is %d, which no log can have: %w", t.offset, fs.ErrInvalid)
	}
	return t.log.writable()
}

// prepare does the part of the test that needs no lock.
func (t *conditionTest) prepare() (err error) {
	if err := t.check(); err != nil || t.kind != conditionOnKey {
		return err
	}
	t.earlier, err = t.log.findLast(lastQuery{key: t.key, stopAtOpen: true}, writtenEnd)
	t.prepared = err == nil
	return err
}

// decide returns nil if the condition holds. appender.mu must be held.
func (t *conditionTest) decide() error {
	if err := t.check(); err != nil {
		return err
	}
	if t.kind == conditionOnKey {
		return t.decideKey()
	}
	if end := t.log.EndOffset(); end != t.offset {
		return &ConflictError{Expected: t.offset, Actual: end, DecidedBelow: end}
	}
	return nil
}

func (t *conditionTest) decideKey() error {
	l := t.log
	query := lastQuery{key: t.key, stopAtOpen: true}
	if t.prepared {
		query.earlier = &t.earlier
	}
	last, err := l.findLast(query, writtenEnd)
	if err != nil {
		return err
	}
	actual := last.Offset
	if last.isAbsent(t.asLeader || l.options().Compact) {
		actual = -1
	}
	switch {
	case last.open:
		return fmt.Errorf("%w, and has the key at offset %d", ErrOpenTransaction, last.Offset)
	case actual == t.offset:
		return nil
	case !t.asLeader && last.Offset >= last.view.stable:
		return fmt.Errorf("%w at offset %d, and hides the key's record at %d", ErrOpenTransaction, last.view.stable, last.Offset)
	}
	conflict := &ConflictError{Expected: t.offset, Actual: actual, DecidedBelow: last.Offset + 1}
	if l.hasTransactions() {
		conflict.DecidedBelow = last.view.limit // so as to include the markers
	}
	return conflict
}

func (l *Log) hasTransactions() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(l.mu.segments, mayHaveTransactions)
}

// admit decides the conditions of the leading members, up to one that could depend on an earlier of
// them. It returns those that are to be written, and those that are yet to be decided.
func (a *appender) admit(members []*appendRequest) (admitted, rest []*appendRequest) {
	if !slices.ContainsFunc(members, func(req *appendRequest) bool { return req.test != nil }) {
		return members, nil
	}
	var keys pendingKeys
	for i, req := range members {
		if t := req.test; t != nil {
			if len(admitted) > 0 && (t.kind == conditionOnEnd || keys.mayInclude(t.key, admitted, a.log.options())) {
				return admitted, members[i:]
			}
			req.err = t.decide()
		}
		if req.err == nil {
			admitted = append(admitted, req)
		}
	}
	return admitted, nil
}

// pendingKeys is the keys of batches that are about to be written. The zero value has none.
type pendingKeys struct {
	seed   maphash.Seed
	hashes map[uint64]struct{}
	// scanned is how many batches it has the keys of. unknown is set if one could not be read.
	scanned int
	unknown bool
}

// mayInclude reports whether any of the batches may have a key. Each call must be given the
// batches of the one before, and then any more.
func (p *pendingKeys) mayInclude(key []byte, pending []*appendRequest, opts *Options) bool {
	if p.hashes == nil {
		p.seed = maphash.MakeSeed()
		p.hashes = map[uint64]struct{}{}
	}
	for _, req := range pending[p.scanned:] {
		err := req.batch.Scan(opts.MaxDecompressedBytes, func(rec Record) bool {
			p.hashes[maphash.Bytes(p.seed, rec.Key)] = struct{}{}
			return true
		})
		p.unknown = p.unknown || err != nil
	}
	p.scanned = len(pending)
	_, found := p.hashes[maphash.Bytes(p.seed, key)]
	return found || p.unknown
}
