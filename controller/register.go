package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller/internal/ownaddr"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// register makes one attempt to register the broker. Every attempt opens a new session, so a
// registration whose reply was lost is never mistaken for the current one.
func (m *member) register(ctx context.Context) (*registration, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	session, err := m.cfg.Store.OpenSession(ownaddr.With(ctx, m.cfg.Addr), m.sessionTimeout)
	if err != nil {
		return nil, err
	}
	reg := &registration{session: session}
	for err = ErrConflict; errors.Is(err, ErrConflict); {
		err = m.claimID(ctx, reg)
	}
	if err != nil {
		_ = session.Close()
		return nil, err
	}
	m.lastRegistration = reg
	m.identity.ClusterID = reg.clusterID
	return reg, nil
}

// claimID writes the broker's key under a new broker epoch, and fills in reg. The same transaction
// creates the cluster if the store has none. It returns [ErrConflict] if another broker wrote
// meanwhile.
func (m *member) claimID(ctx context.Context, reg *registration) error {
	id := m.cfg.ID
	keys := []string{
		controllercore.ClusterIDKey, controllercore.ControllerKey, controllercore.BrokerKey(id),
		controllercore.BrokerEpochKey(id), controllercore.BrokerRecordKey(id), controllercore.FormatKey,
	}
	entries, err := m.cfg.Store.Get(ctx, keys...)
	if err != nil {
		return err
	}
	// The cluster id and the format are created together, but a Get is not a snapshot.
	if entries[0].Exists() != entries[5].Exists() {
		if entries, err = m.cfg.Store.Get(ctx, keys...); err != nil {
			return err
		}
	}
	var (
		cluster    = entries[0]
		controller = entries[1]
		held       = entries[2]
		counter    = entries[3]
		record     = entries[4]
		format     = entries[5]
	)
	bootstrap, err := m.joinCluster(reg, cluster, format)
	if err != nil {
		return err
	}
	if err := m.checkHolder(held); err != nil {
		return err
	}
	reg.epoch = max(controllercore.NextBrokerEpoch(counter.Value, record.Value), m.highestTriedEpoch+1)

	self := controllercore.Registration{
		ID: id, Addr: m.cfg.Addr, Rack: m.cfg.Rack, Listeners: m.cfg.Listeners, Epoch: reg.epoch, DirectoryID: m.identity.DirectoryID,
	}
	self.DiskFull, _ = m.diskFull()
	m.recordEpoch(&self)
	reg.epoch = self.Epoch
	m.highestTriedEpoch = self.Epoch
	txn := Txn{
		If: []Condition{unchanged(cluster), unchanged(format), unchanged(held), unchanged(counter)},
		Then: []Write{
			{Key: held.Key, Value: self.Encode(time.Now()), Ephemeral: true},
			{Key: counter.Key, Value: controllercore.EncodeEpoch(reg.epoch)},
			{Key: controllercore.BrokerFormatsKey(id), Value: controllercore.EncodeFormats(m.cfg.formats)},
			{Key: controllercore.LastRegistrationKey, Value: fmt.Append(nil, id)},
		},
		Session: reg.session.ID(),
	}
	txn.Then = append(txn.Then, bootstrap...)
	if held.Session != 0 && controller.Session == held.Session {
		// This broker's previous session still holds /controller. Free it now, not when it expires.
		txn.If = append(txn.If, unchanged(controller))
		txn.Then = append(txn.Then, Write{Key: controller.Key, Delete: true})
	}
	versions, err := m.cfg.Store.Commit(ctx, txn)
	if err != nil {
		return err
	}
	reg.version = versions[0]
	return nil
}

// unchanged returns the condition that e's key has not been written since it was read.
func unchanged(e Entry) Condition { return Condition{Key: e.Key, Version: e.Version} }

// joinCluster sets reg's cluster id. If the store has no cluster, it returns the writes that create
// one, in the latest format.
func (m *member) joinCluster(reg *registration, cluster, format Entry) (bootstrap []Write, err error) {
	_, unreadable := controllercore.DecodeFormat(format.Value, m.cfg.formats)
	if errors.Is(unreadable, brokerkit.ErrFormat) { // checked first: another format may encode the id differently
		return nil, unreadable
	}
	if reg.clusterID, err = m.clusterID(cluster); err != nil {
		return nil, err
	}
	if !cluster.Exists() {
		bootstrap = []Write{{Key: cluster.Key, Value: controllercore.EncodeClusterID(reg.clusterID)}}
	}
	if !cluster.Exists() && !format.Exists() {
		return append(bootstrap, Write{Key: format.Key, Value: controllercore.EncodeFormat(m.cfg.formats.Max)}), nil
	}
	return bootstrap, unreadable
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
	if held.Session == 0 || m.lastRegistration != nil && held.Session == m.lastRegistration.session.ID() {
		return nil // absent, written by hand, or ours
	}
	other, err := controllercore.DecodeRegistration(m.cfg.ID, held.Value)
	switch {
	case err != nil:
		return fmt.Errorf("%w: another program holds %s: %w", ErrDuplicateID, held.Key, err)
	case other.DirectoryID != m.identity.DirectoryID:
		return &idInUseError{m.cfg.ID, other.Addr, "another data directory"}
	case m.lastRegistration != nil && other.Epoch > m.highestTriedEpoch:
		return &idInUseError{m.cfg.ID, other.Addr, "a copy of this data directory"}
	}
	return nil
}
