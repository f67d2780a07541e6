package cluster

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/workload"
)

func TestMain(m *testing.M) { backend.Main(m) }

func TestKillingBrokersUnderLoadLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	workload.EachStore(t, func(t *testing.T, store string) {
		const group = "resumer"
		l := workload.Start(t, "", store, 3).StartLoad()
		committed := l.Resume(group, workload.Offsets{})
		for _, round := range []struct {
			name    string
			victims func(kadm.Metadata) []int32
		}{
			{"a leader", func(md kadm.Metadata) []int32 {
				for _, p := range md.Topics[workload.Topic].Partitions {
					if p.Leader != md.Controller {
						return []int32{p.Leader}
					}
				}
				return nil
			}},
			{"the controller", func(md kadm.Metadata) []int32 { return []int32{md.Controller} }},
			{"the coordinator", func(kadm.Metadata) []int32 {
				found := kadm.NewClient(l.Client()).FindGroupCoordinators(workload.Patient(t), group)[group]
				require.NoError(t, found.Err)
				return []int32{found.NodeID}
			}},
			{"all three", func(kadm.Metadata) []int32 { return []int32{1, 2, 3} }},
		} {
			victims := round.victims(l.Healthy())
			require.NotEmpty(t, victims)
			t.Logf("killing %s: %v", round.name, victims)
			for _, id := range victims {
				require.NoError(t, l.Broker(id).Process().Signal(os.Kill))
			}
			for _, id := range victims {
				l.Broker(id).Kill()
			}
			if len(victims) == 1 {
				l.AwaitProgress()
				committed = l.Resume(group, committed)
			}
			for _, id := range victims {
				l.Broker(id).Respawn()
			}
			l.AwaitProgress()
			committed = l.Resume(group, committed)
		}
		l.Finish()
	})
}

func TestARollingRestartFailsNoProduce(t *testing.T) {
	t.Parallel()
	workload.EachStore(t, func(t *testing.T, store string) {
		l := workload.Start(t, "", store, 3).StartLoad()
		for _, b := range l.Brokers {
			l.AwaitProgress()
			b.Stop()
			require.NotContains(t, b.Process().Output(), "without handing")
			l.AwaitProgress()
			b.Restart()
			l.Healthy()
		}
		l.Await("every first replica to lead again", func(md kadm.Metadata) (err error) {
			md.Topics.EachPartition(func(p kadm.PartitionDetail) {
				if p.Leader != p.Replicas[0] {
					err = fmt.Errorf("%+v", p)
				}
			})
			return err
		})
		if strings.HasPrefix(store, "raft://") {
			replaceAVoter(t, l, store)
		}
		l.Finish()
	})
}
