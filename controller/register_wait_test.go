package controller_test

import (
	"bytes"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/testing/fakecluster"
)

// A snapshot of the store has the registrations of its time, with their sessions.
func TestARunningBrokerWaitsOutARegistrationThatASnapshotBroughtBack(t *testing.T) {
	for name, edit := range map[string]func(*controllercore.Registration){
		"of its former disk": func(r *controllercore.Registration) { r.DirectoryID = "former" },
		"of a later life":    func(r *controllercore.Registration) { r.Epoch += 5 },
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
				key := controllercore.BrokerKey(2)
				entries, err := c.store.Get(c.Context(), key)
				require.NoError(t, err)
				old, err := controllercore.DecodeRegistration(2, entries[0].Value)
				require.NoError(t, err)
				edit(&old)
				session, err := c.store.OpenSession(c.Context(), sessionTimeout)
				require.NoError(t, err)
				_, err = c.store.Commit(c.Context(), controller.Txn{
					Session: session.ID(), Then: []controller.Write{{Key: key, Value: old.Encode(time.Now()), Ephemeral: true}},
				})
				require.NoError(t, err)

				time.Sleep(sessionTimeout)
				require.Contains(t, c.Logged(), "waiting for that session to expire")
				require.NoError(t, session.Close())
				time.Sleep(sessionTimeout)
				require.NoError(t, c.Broker(2).Err())
				require.Len(t, c.Broker(2).Metadata().Brokers, 2)
				c.create(2, "t")
			})
		})
	}
}

// pausingLog holds up the goroutine that begins to wait for a session, as a stopped process would be.
type pausingLog struct{ paused chan struct{} }

func (l pausingLog) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("waiting for that session to expire")) {
		time.Sleep(10 * sessionTimeout)
		close(l.paused)
	}
	return len(line), nil
}

// A Raft voter that was paused with its broker has expired no session meanwhile.
func TestAPauseDoesNotCountTowardsTheWaitForAnOldSession(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		old := c.Broker(2)
		old.Crash()
		log := pausingLog{make(chan struct{})}
		c.Configure = func(cfg *controller.Config) { cfg.Logger = slog.New(slog.NewTextHandler(log, nil)) }
		go func() {
			<-log.paused
			time.AfterFunc(sessionTimeout, old.Link.ExpireSessions)
		}()
		b, err := c.Launch(2, fakecluster.NewDisk())
		require.NoError(t, err)
		require.NoError(t, b.Ready(c.Context()))
		<-log.paused
	})
}
