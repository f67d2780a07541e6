package coordinator_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/coordinator"
)

// A scriptedStore keeps nothing. Each call returns what outcomes does for its number of partitions.
type scriptedStore func(ctx context.Context, partitions int) []error

func (outcomes scriptedStore) Initialize(ctx context.Context, init coordinator.ShareInitialization) []error {
	return outcomes(ctx, len(init.Starts))
}

func (outcomes scriptedStore) Delete(ctx context.Context, d coordinator.ShareDeletion) []error {
	return outcomes(ctx, len(d.Partitions))
}

func newShareCoordinator(t *testing.T, store scriptedStore) *coordinator.Coordinator {
	protocol, err := coordinator.NewConsumerProtocol(topicT(4), coordinator.ConsumerOptions{})
	require.NoError(t, err)
	c := coordinator.New(coordinator.Options{Consumer: protocol, Share: &coordinator.ShareOptions{Store: store}})
	t.Cleanup(func() { c.Close() })
	c.Load(0, 1, new(memory))
	return c
}

var shareJoin = coordinator.ShareHeartbeatRequest{Group: "g", MemberID: "a", Topics: []string{"t"}}

func TestAShareGroupOutlastsAFaultyStore(t *testing.T) {
	for want, fault := range map[string]scriptedStore{
		"a bug":                       func(context.Context, int) []error { panic("a bug") },
		"0 outcomes for 4 partitions": func(context.Context, int) []error { return nil },
		"did not return":              func(context.Context, int) []error { runtime.Goexit(); return nil },
		"deadline exceeded": func(ctx context.Context, _ int) []error {
			<-ctx.Done()
			return []error{ctx.Err(), ctx.Err(), ctx.Err(), ctx.Err()}
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var mended atomic.Bool
			c := newShareCoordinator(t, func(ctx context.Context, partitions int) []error {
				if mended.Load() {
					return make([]error, partitions)
				}
				return fault(ctx, partitions)
			})
			_, err := c.ShareHeartbeat(t.Context(), shareJoin)
			require.NoError(t, err)
			time.Sleep(6 * time.Second)
			d, err := c.DescribeShareGroup(t.Context(), "g")
			require.NoError(t, err)
			require.ErrorIs(t, d.AssignmentError, coordinator.ErrUnavailable)
			require.ErrorContains(t, d.AssignmentError, want)
			require.Empty(t, d.Members[0].Target)

			mended.Store(true)
			time.Sleep(11 * time.Second)
			result, err := c.ShareHeartbeat(t.Context(), shareJoin)
			require.NoError(t, err)
			require.Len(t, result.Assigned, 4)
		})
	}
}

func TestAJoinWaitsForAnAlterationOfOffsets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stored atomic.Bool
		c := newShareCoordinator(t, func(_ context.Context, partitions int) []error {
			if !stored.Load() {
				time.Sleep(time.Second)
				stored.Store(true)
			}
			return make([]error, partitions)
		})
		altered := make(chan []error)
		go func() {
			errs, err := c.AlterShareOffsets(t.Context(), "g", coordinator.ShareStart{TopicIDPartition: coordinator.TopicIDPartition{TopicID: topicT(4)[0].ID}})
			altered <- append(errs, err)
		}()
		synctest.Wait()
		_, err := c.ShareHeartbeat(t.Context(), shareJoin)
		require.NoError(t, err)
		require.True(t, stored.Load())
		require.Equal(t, []error{nil, nil}, <-altered)
	})
}
