package controller

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// write stores the groups in order, in as few transactions as will hold them.
func (t *term) write(ctx context.Context, groups [][]controllercore.Write) error {
	for _, txn := range packTxns(t.node.limits, t.fence, groups) {
		versions, err := t.node.commit(ctx, txn)
		switch {
		case errors.Is(err, ErrConflict):
			return errFenced
		case err != nil:
			return fmt.Errorf("controller: store a decision: %w", err)
		}
		if last := len(txn.Then) - 1; txn.Then[last].Key == controllercore.StoreVersionKey {
			t.updateFence(Condition{Key: controllercore.StoreVersionKey, Version: versions[last]})
		}
	}
	return nil
}

// updateFence replaces a condition of the fence after the term itself has written that key. The
// only such key is the store version, which is the last write of a step.
func (t *term) updateFence(to Condition) {
	t.fence[slices.IndexFunc(t.fence, func(c Condition) bool { return c.Key == to.Key })] = to
}

// packTxns packs groups of writes into fenced transactions, in order. It never splits a group. It
// starts a new transaction when the next group does not fit, or when the order of the two matters:
// a transaction's writes have no order.
func packTxns(limits Limits, fence []Condition, groups [][]controllercore.Write) []Txn {
	var txns []Txn
	var open writeSet
	size := 0
	for _, group := range groups {
		writes := slicex.Map(group, storeWrite)
		cost := limits.size(Txn{Then: writes})
		last := len(txns) - 1
		if last < 0 || len(txns[last].Then)+len(writes) > limits.Writes || size+cost > limits.Bytes || slices.ContainsFunc(writes, open.conflicts) {
			txns = append(txns, Txn{If: fence})
			last++
			size = limits.size(txns[last])
			open = writeSet{deleted: map[string]bool{}, ancestors: map[string]bool{}}
		}
		txns[last].Then = append(txns[last].Then, writes...)
		size += cost
		for _, w := range writes {
			open.add(w)
		}
	}
	return txns
}

func storeWrite(w controllercore.Write) Write {
	return Write{Key: w.Key, Value: w.Value, Delete: w.Value == nil}
}

// A writeSet is the keys that one transaction writes.
type writeSet struct {
	deleted   map[string]bool // has every written key, and is true for a delete
	ancestors map[string]bool // their ancestors
}

func (s *writeSet) add(w Write) {
	s.deleted[w.Key] = w.Delete
	for dir := path.Dir(w.Key); !s.ancestors[dir]; dir = path.Dir(dir) {
		s.ancestors[dir] = true
	}
}

// conflicts reports whether w cannot join the transaction: its key is already written, or one of
// the two writes deletes an ancestor of the other's key.
func (s *writeSet) conflicts(w Write) bool {
	if _, written := s.deleted[w.Key]; written || w.Delete && s.ancestors[w.Key] {
		return true
	}
	for dir := path.Dir(w.Key); dir != "/"; dir = path.Dir(dir) {
		if s.deleted[dir] {
			return true
		}
	}
	return false
}

// writeBack updates the keys that operators write too. It skips any key that has changed since the
// core saw it, so that no request is erased: the watch on that key brings the change to the core.
func (t *term) writeBack(ctx context.Context, writeBacks []controllercore.WriteBack) error {
	for len(writeBacks) > 0 {
		entries, err := t.node.get(ctx, slicex.Map(writeBacks, func(a controllercore.WriteBack) string { return a.Key })...)
		if err != nil {
			return err
		}
		var current []controllercore.WriteBack
		var guards []Condition
		for i, a := range writeBacks {
			if bytes.Equal(entries[i].Value, a.Was) {
				current = append(current, a)
				guards = append(guards, unchanged(entries[i]))
			}
		}
		if writeBacks, err = t.commitWriteBacks(ctx, current, guards); err != nil {
			return err
		}
	}
	return nil
}

// commitWriteBacks makes each write on condition of its guard and the fence. If a guard fails, it
// returns the writes that are left, whose keys must be read again.
func (t *term) commitWriteBacks(ctx context.Context, writeBacks []controllercore.WriteBack, guards []Condition) ([]controllercore.WriteBack, error) {
	limits := t.node.limits
	for len(writeBacks) > 0 {
		txn := Txn{If: slices.Clone(t.fence)}
		size := limits.size(txn)
		for i := 0; i < len(writeBacks) && len(txn.If) < limits.Conditions && i < limits.Writes; i++ {
			w := storeWrite(writeBacks[i].Write)
			size += limits.size(Txn{If: guards[i : i+1], Then: []Write{w}})
			if i > 0 && size > limits.Bytes {
				break
			}
			txn.If = append(txn.If, guards[i])
			txn.Then = append(txn.Then, w)
		}
		switch _, err := t.node.commit(ctx, txn); {
		case errors.Is(err, ErrConflict):
			return writeBacks, t.checkStillController(ctx)
		case errors.Is(err, ErrInvalidTxn): // the remainder of a very long request is too large to write
			t.node.log.Warn("a key cannot be brought up to date", "key", txn.Then[0].Key, "error", err)
		case err != nil:
			return nil, err
		}
		writeBacks = writeBacks[len(txn.Then):]
		guards = guards[len(txn.Then):]
	}
	return nil, nil
}
