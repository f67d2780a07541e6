package controller

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// Copy copies a cluster's metadata from one store to another, after which its
// brokers can start on the target with the directories they have. It only reads the
// source.
//
// It refuses a source in which a broker is registered, and a format that this
// release does not support. The target must be empty, or
// hold an unfinished copy of the same cluster; an exact copy is left as it is. No
// broker can register in the target until the copy is whole, so after any failure
// it is safe to run it again.
func Copy(ctx context.Context, target, source Store) error {
	from, err := readSource(ctx, source)
	if err != nil {
		return fmt.Errorf("controller: copy: the source: %w", err)
	}
	fence, err := claimTarget(ctx, target, from)
	if errors.Is(err, errCopied) {
		return nil
	}
	if err == nil {
		err = fillTarget(ctx, target, fence, from.keys)
	}
	if err != nil {
		return fmt.Errorf("controller: copy: the target: %w", err)
	}

	// A broker that ran at any time since the first reading has raised its epoch.
	again, err := readSource(ctx, source)
	if err == nil && !again.equal(from) {
		err = errors.New("it changed meanwhile: keep its brokers stopped, and run the copy again")
	}
	if err != nil {
		return fmt.Errorf("controller: copy: the source: %w", err)
	}
	if _, err := target.Commit(ctx, Txn{If: fence, Then: []Write{{Key: controllercore.ClusterIDKey, Value: from.cluster.Value}}}); err != nil {
		return fmt.Errorf("controller: copy: the target: %w", err)
	}
	return nil
}

// readSource reads the cluster to be copied, and fails if one of its brokers is registered.
func readSource(ctx context.Context, source Store) (storeContents, error) {
	c, err := readCluster(ctx, source, formats.Supported())
	if err == nil && len(c.live) > 0 {
		err = fmt.Errorf("it has live brokers (%s): stop them, and if they have stopped, wait for their sessions to expire", strings.Join(c.live, ", "))
	}
	return c, err
}

// errCopied means that the target already holds an exact copy.
var errCopied = errors.New("the copy has been made")

// claimTarget marks the target as an unfinished copy, which keeps brokers out of it. It returns a
// fence for the copy's writes, which holds until another copy claims the target.
func claimTarget(ctx context.Context, target Store, from storeContents) ([]Condition, error) {
	found, err := readContents(ctx, target, formats.Supported())
	if err != nil {
		return nil, err
	}
	id, _ := controllercore.DecodeClusterID(from.cluster.Value)
	mark := controllercore.EncodeUnfinishedCopy(id)
	switch held, err := controllercore.DecodeClusterID(found.cluster.Value); {
	case bytes.Equal(found.cluster.Value, mark):
	case !found.cluster.Exists() && len(found.keys)+len(found.live) == 0:
	case !found.cluster.Exists():
		return nil, fmt.Errorf("it has a cluster's keys, though no %s", controllercore.ClusterIDKey)
	case err != nil:
		return nil, fmt.Errorf("it is not free for cluster %s: %w", id, err)
	case held != id:
		return nil, fmt.Errorf("it holds cluster %s, and the source holds cluster %s", held, id)
	case found.equal(from):
		return nil, errCopied
	default:
		return nil, fmt.Errorf("it already holds cluster %s, and one of the two has been used since: copy into an empty store", id)
	}
	versions, err := target.Commit(ctx, Txn{If: []Condition{unchanged(found.cluster)}, Then: []Write{{Key: found.cluster.Key, Value: mark}}})
	if err != nil {
		return nil, err
	}
	return []Condition{{Key: found.cluster.Key, Version: versions[0]}}, nil
}

// fillTarget writes keys to the target. It first deletes what an earlier try left, since the source
// may have changed.
func fillTarget(ctx context.Context, target Store, fence []Condition, keys map[string][]byte) error {
	deletes := slicex.Map(controllercore.Roots(), func(key string) Write { return Write{Key: key, Delete: true} })
	puts := slicex.Map(slices.Sorted(maps.Keys(keys)), func(key string) Write { return Write{Key: key, Value: keys[key]} })
	for _, writes := range [][]Write{deletes, puts} {
		for _, txn := range target.Limits().Split(Txn{If: fence, Then: writes}) {
			if _, err := target.Commit(ctx, txn); errors.Is(err, ErrConflict) {
				return fmt.Errorf("another copy into it has begun: %w", err)
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}
