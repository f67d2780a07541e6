package etcd

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/lease"
)

// Sessions. A session is an etcd lease, and its ephemeral keys are attached to that lease, so the
// server deletes them when it expires. Package lease renews it, and declares it lost by the local
// clock before the server can have expired it. Closing a session revokes the lease, so that its
// keys go at once.

// OpenSession implements [controller.Store]. The timeout is rounded up to whole
// seconds, and the server raises it to its minimum, by default two.
func (s *Store) OpenSession(ctx context.Context, timeout time.Duration) (controller.Session, error) {
	if timeout <= 0 {
		return nil, fmt.Errorf("etcd: session timeout %v is not positive", timeout)
	}
	asked := time.Now()
	var grant *clientv3.LeaseGrantResponse
	err := s.request(ctx, "grant a lease", func(ctx context.Context) (err error) {
		grant, err = s.client.Grant(ctx, int64((timeout-1)/time.Second)+1)
		return err
	})
	if err != nil {
		return nil, err
	}
	return s.sessions.Start(lease.Grant{
		ID: controller.SessionID(grant.ID), Asked: asked, Timeout: time.Duration(grant.TTL) * time.Second,
		Renew: func(ctx context.Context) error {
			_, err := s.client.KeepAliveOnce(clientv3.WithRequireLeader(ctx), grant.ID)
			if errors.Is(err, rpctypes.ErrLeaseNotFound) {
				return controller.ErrSessionLost
			}
			return err
		},
		End: func(ctx context.Context) { _, _ = s.client.Revoke(ctx, grant.ID) },
	})
}
