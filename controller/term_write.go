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
	for _, txn := range pack(t.node.limits, t.fence, groups) {
		versions, err := t.node.commit(ctx, txn)
		switch {
		case errors.Is(err, ErrConflict):
			return errDeposed
		case err != nil:
			return fmt.Errorf("controller: store a decision: %w", err)
		}
		if last := len(txn.Then) - 1; txn.Then[last].Key == controllercore.StoreVersionKey {
			t.moveFence(Condition{Key: controllercore.StoreVersionKey, Version: versions[last]})
		}
	}
	return nil
}

// moveFence follows the term's own write of a key of the fence, which is the last of a step.
func (t *term) moveFence(to Condition) {
	t.fence[slices.IndexFunc(t.fence, func(c Condition) bool { return c.Key == to.Key })] = to
}

// pack never splits a group, nor puts two in one transaction if their order matters.
func pack(limits Limits, fence []Condition, groups [][]controllercore.Write) []Txn {
	var txns []Txn
	var open footprint
	size := 0
	for _, group := range groups {
		writes := slicex.Map(group, storeWrite)
		cost, last := limits.size(Txn{Then: writes}), len(txns)-1
		if last < 0 || len(txns[last].Then)+len(writes) > limits.Writes || size+cost > limits.Bytes || slices.ContainsFunc(writes, open.clashes) {
			txns, last = append(txns, Txn{If: fence}), last+1
			size, open = limits.size(txns[last]), footprint{deleted: map[string]bool{}, above: map[string]bool{}}
		}
		txns[last].Then, size = append(txns[last].Then, writes...), size+cost
		for _, w := range writes {
			open.add(w)
		}
	}
	return txns
}

func storeWrite(w controllercore.Write) Write {
	return Write{Key: w.Key, Value: w.Value, Delete: w.Value == nil}
}

// A footprint is the keys that one transaction writes.
type footprint struct {
	deleted map[string]bool // has every written key
	above   map[string]bool // their ancestors
}

func (f *footprint) add(w Write) {
	f.deleted[w.Key] = w.Delete
	for dir := path.Dir(w.Key); !f.above[dir]; dir = path.Dir(dir) {
		f.above[dir] = true
	}
}

func (f *footprint) clashes(w Write) bool {
	if _, written := f.deleted[w.Key]; written || w.Delete && f.above[w.Key] {
		return true
	}
	for dir := path.Dir(w.Key); dir != "/"; dir = path.Dir(dir) {
		if f.deleted[dir] {
			return true
		}
	}
	return false
}

// answer writes to the keys that people write too, passing over any that somebody
// has changed: the watch on it brings that change to the core.
func (t *term) answer(ctx context.Context, answers []controllercore.Answer) error {
	for len(answers) > 0 {
		entries, err := t.node.get(ctx, slicex.Map(answers, func(a controllercore.Answer) string { return a.Key })...)
		if err != nil {
			return err
		}
		var standing []controllercore.Answer
		var guards []Condition
		for i, a := range answers {
			if bytes.Equal(entries[i].Value, a.Was) {
				standing, guards = append(standing, a), append(guards, unchanged(entries[i]))
			}
		}
		if answers, err = t.writeAnswers(ctx, standing, guards); err != nil {
			return err
		}
	}
	return nil
}

// writeAnswers returns those that must be looked at again, because a guard failed.
func (t *term) writeAnswers(ctx context.Context, answers []controllercore.Answer, guards []Condition) ([]controllercore.Answer, error) {
	limits := t.node.limits
	for len(answers) > 0 {
		txn := Txn{If: slices.Clone(t.fence)}
		for size, i := limits.size(txn), 0; i < len(answers) && len(txn.If) < limits.Conditions && i < limits.Writes; i++ {
			w := storeWrite(answers[i].Write)
			if size += limits.size(Txn{If: guards[i : i+1], Then: []Write{w}}); i > 0 && size > limits.Bytes {
				break
			}
			txn.If, txn.Then = append(txn.If, guards[i]), append(txn.Then, w)
		}
		switch _, err := t.node.commit(ctx, txn); {
		case errors.Is(err, ErrConflict):
			return answers, t.confirm(ctx)
		case errors.Is(err, ErrInvalidTxn): // what is left of a very long request
			t.node.log.Warn("a key cannot be brought up to date", "key", txn.Then[0].Key, "error", err)
		case err != nil:
			return nil, err
		}
		answers, guards = answers[len(txn.Then):], guards[len(txn.Then):]
	}
	return nil, nil
}
