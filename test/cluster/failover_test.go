package cluster

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
)

func TestKillingBrokersUnderLoadLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		const group = "resumer"
		l := start(t, store, 3).startLoad()
		committed := l.resume(group, [partitions]int64{})
		for _, round := range []struct {
			name    string
			victims func(kadm.Metadata) []int32
		}{
			{"a leader", func(md kadm.Metadata) []int32 {
				for _, p := range md.Topics[topic].Partitions {
					if p.Leader != md.Controller {
						return []int32{p.Leader}
					}
				}
				return nil
			}},
			{"the controller", func(md kadm.Metadata) []int32 { return []int32{md.Controller} }},
			{"the coordinator", func(kadm.Metadata) []int32 {
				found := kadm.NewClient(l.client()).FindGroupCoordinators(patient(t), group)[group]
				require.NoError(t, found.Err)
				return []int32{found.NodeID}
			}},
			{"all three", func(kadm.Metadata) []int32 { return []int32{1, 2, 3} }},
		} {
			victims := round.victims(l.healthy())
			require.NotEmpty(t, victims)
			t.Logf("killing %s: %v", round.name, victims)
			for _, id := range victims {
				require.NoError(t, l.broker(id).Process().Signal(os.Kill))
			}
			for _, id := range victims {
				l.broker(id).Kill()
			}
			if len(victims) == 1 {
				l.awaitProgress()
				committed = l.resume(group, committed)
			}
			for _, id := range victims {
				l.broker(id).Respawn()
			}
			l.awaitProgress()
			committed = l.resume(group, committed)
		}
		l.finish()
	})
}

func TestARollingRestartFailsNoProduce(t *testing.T) {
	t.Parallel()
	eachStore(t, func(t *testing.T, store string) {
		l := start(t, store, 3).startLoad()
		for _, b := range l.brokers {
			l.awaitProgress()
			b.Stop()
			require.NotContains(t, b.Process().Output(), "without handing")
			l.awaitProgress()
			b.Restart()
			l.healthy()
		}
		l.finish()
	})
}
