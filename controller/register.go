package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// register begins a life, in a session of its own. Every try opens a new one, so
// a registration whose reply was lost is never mistaken for the present one.
func (m *member) register(ctx context.Context) (*life, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	session, err := m.cfg.Store.OpenSession(ctx, m.sessionTimeout)
	if err != nil {
		return nil, err
	}
	l := &life{session: session}
	for err = ErrConflict; errors.Is(err, ErrConflict); {
		err = m.claimID(ctx, l)
	}
	if err != nil {
		_ = session.Close()
		return nil, err
	}
	m.last, m.identity.ClusterID = l, l.clusterID
	return l, nil
}

// claimID fills in l. It returns [ErrConflict] if another broker wrote meanwhile.
func (m *member) claimID(ctx context.Context, l *life) error {
	id := m.cfg.ID
	keys := []string{
		controllercore.ClusterIDKey, controllercore.ControllerKey, controllercore.BrokerKey(id),
		controllercore.BrokerEpochKey(id), controllercore.BrokerRecordKey(id), controllercore.FormatKey,
	}
	entries, err := m.cfg.Store.Get(ctx, keys...)
	if err != nil {
		return err
	}
	if entries[0].Exists() != entries[5].Exists() { // they are founded together, but may have been read apart
		if entries, err = m.cfg.Store.Get(ctx, keys...); err != nil {
			return err
		}
	}
	cluster, controller, held, counter, record, format := entries[0], entries[1], entries[2], entries[3], entries[4], entries[5]
	founding, err := m.joinCluster(l, cluster, format)
	if err != nil {
		return err
	}
	if err := m.checkHolder(held); err != nil {
		return err
	}
	l.epoch = max(controllercore.NextBrokerEpoch(counter.Value, record.Value), m.triedEpoch+1)

	registration := controllercore.Registration{ID: id, Addr: m.cfg.Addr, Rack: m.cfg.Rack, Listeners: m.cfg.Listeners, Epoch: l.epoch, DirectoryID: m.identity.DirectoryID}
	registration.DiskFull, _ = m.diskFull()
	m.recordEpoch(&registration)
	l.epoch, m.triedEpoch = registration.Epoch, registration.Epoch
	txn := Txn{
		If: []Condition{unchanged(cluster), unchanged(format), unchanged(held), unchanged(counter)},
		Then: []Write{
			{Key: held.Key, Value: registration.Encode(time.Now()), Ephemeral: true},
			{Key: counter.Key, Value: controllercore.EncodeEpoch(l.epoch)},
			{Key: controllercore.BrokerFormatsKey(id), Value: controllercore.EncodeFormats(m.cfg.formats)},
			{Key: controllercore.LastRegistrationKey, Value: fmt.Append(nil, id)},
		},
		Session: l.session.ID(),
	}
	txn.Then = append(txn.Then, founding...)
	if held.Session != 0 && controller.Session == held.Session { // our last life died as controller
		txn.If, txn.Then = append(txn.If, unchanged(controller)), append(txn.Then, Write{Key: controller.Key, Delete: true})
	}
	versions, err := m.cfg.Store.Commit(ctx, txn)
	if err != nil {
		return err
	}
	l.version = versions[0]
	return nil
}

func unchanged(e Entry) Condition { return Condition{Key: e.Key, Version: e.Version} }

// joinCluster gives l its cluster. If the store has none, it returns the writes that
// found one, in the latest format.
func (m *member) joinCluster(l *life, cluster, format Entry) (founding []Write, err error) {
	_, unreadable := controllercore.DecodeFormat(format.Value, m.cfg.formats)
	if errors.Is(unreadable, brokerkit.ErrFormat) { // first, since the id may not mean what it did
		return nil, unreadable
	}
	if l.clusterID, err = m.clusterID(cluster); err != nil {
		return nil, err
	}
	if !cluster.Exists() {
		founding = []Write{{Key: cluster.Key, Value: controllercore.EncodeClusterID(l.clusterID)}}
	}
	if !cluster.Exists() && !format.Exists() {
		return append(founding, Write{Key: format.Key, Value: controllercore.EncodeFormat(m.cfg.formats.Max)}), nil
	}
	return founding, unreadable
}

// clusterID returns the id of the store's cluster, or a new one if it has none.
func (m *member) clusterID(stored Entry) (string, error) {
	ours := m.identity.ClusterID
	if !stored.Exists() {
		if ours != "" {
			return "", fmt.Errorf("%w: it belongs to cluster %s, and the store holds no cluster: check the store's address and root, or restore its contents",
				ErrWrongCluster, ours)
		}
		return brokerkit.NewTopicID().String(), nil // the two have one form
	}
	id, err := controllercore.DecodeClusterID(stored.Value)
	if err == nil && ours != "" && ours != id {
		err = fmt.Errorf("%w: it belongs to cluster %s, and the store holds cluster %s", ErrWrongCluster, ours, id)
	}
	return id, err
}

// checkHolder returns an error unless the broker's key may be replaced.
func (m *member) checkHolder(held Entry) error {
	if held.Session == 0 || m.last != nil && held.Session == m.last.session.ID() {
		return nil // absent, written by hand, or ours
	}
	other, err := controllercore.DecodeRegistration(m.cfg.ID, held.Value)
	switch {
	case err != nil:
		return fmt.Errorf("%w: another program holds %s: %w", ErrDuplicateID, held.Key, err)
	case other.DirectoryID != m.identity.DirectoryID:
		return &heldError{m.cfg.ID, other.Addr, "another data directory"}
	case m.last != nil && other.Epoch > m.triedEpoch:
		return &heldError{m.cfg.ID, other.Addr, "a copy of this data directory"}
	}
	return nil
}
