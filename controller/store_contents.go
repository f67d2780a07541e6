package controller

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"path"

	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/formats"
)

// storeContents is everything that a store holds for one cluster.
type storeContents struct {
	// cluster is the key that holds the cluster id.
	cluster Entry
	// keys holds every other key that is not ephemeral.
	keys map[string][]byte
	// live has the ids of the registered brokers.
	live []string
	// format is set only by [readCluster].
	format int
}

func (c storeContents) equal(other storeContents) bool {
	return bytes.Equal(c.cluster.Value, other.cluster.Value) && maps.EqualFunc(c.keys, other.keys, bytes.Equal)
}

// readContents reads all of a cluster's keys. It checks the format first, since in an unsupported
// format any key may mean anything.
func readContents(ctx context.Context, store Store, supported formats.Range) (storeContents, error) {
	c := storeContents{keys: map[string][]byte{}}
	if err := checkFormat(ctx, store, supported); err != nil {
		return c, err
	}
	take := func(entries []Entry, err error) error {
		for _, e := range entries {
			switch {
			case e.Key == controllercore.ClusterIDKey:
				c.cluster = e
			case e.Session != 0:
				c.live = append(c.live, path.Base(e.Key))
			case e.Exists() && e.Key != controllercore.DeleteDir: // which some stores make unasked
				c.keys[e.Key] = e.Value
			}
		}
		return err
	}
	for _, dir := range controllercore.CopiedDirs() {
		if err := take(store.List(ctx, dir)); err != nil {
			return c, err
		}
	}
	err := take(store.Get(ctx, append(controllercore.CopiedKeys(c.keys), controllercore.ClusterIDKey)...))
	return c, err
}

// readCluster is [readContents] for a store that must hold a whole cluster.
func readCluster(ctx context.Context, store Store, supported formats.Range) (storeContents, error) {
	c, err := readContents(ctx, store, supported)
	if err != nil {
		return c, err
	}
	if !c.cluster.Exists() {
		return c, errors.New("it holds no cluster")
	}
	if _, err := controllercore.DecodeClusterID(c.cluster.Value); err != nil {
		return c, err
	}
	c.format, err = controllercore.DecodeFormat(c.keys[controllercore.FormatKey], supported)
	return c, err
}
