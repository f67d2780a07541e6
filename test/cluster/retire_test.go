package cluster

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/serve"
	"github.com/brokerkit/brokerkit/test/internal/workload"
)

// replaceAVoter grows a loaded cluster of three voters by a broker, and retires the controller while it runs.
func replaceAVoter(t *testing.T, l *workload.Load, store string) {
	added := serve.Start(t, serve.Config{ID: 4, Store: store, Settings: map[string]string{"broker.session.timeout.ms": "3000", "log.segment.bytes": "1048576"}})
	run := func(args ...string) string {
		out, err := exec.CommandContext(workload.Patient(t), serve.Binary(t), args...).CombinedOutput()
		require.NoError(t, err, "%v: %s", args, out)
		t.Logf("%v:\n%s", args, out)
		return string(out)
	}
	old := l.Brokers
	l.Brokers = append(l.Brokers, added)
	leaving := l.Healthy().Controller
	require.Contains(t, run("rebalance", "-b", added.Addr), "rebalance: done")
	require.NotRegexp(t, `(?m)^4 .* up +0 `, run("brokers", "list", "-b", added.Addr))

	id := fmt.Sprint(leaving)
	require.Contains(t, run("brokers", "retire", id, "-b", added.Addr), ": retired")
	require.NotRegexp(t, `(?m)^`+id+` `, run("store", "voters", store))
	refusal, err := exec.CommandContext(workload.Patient(t), serve.Binary(t), "store", "voters", "add", store, id+"@"+old[leaving-1].Addr).CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(refusal), "broker "+id+" is retired for good")
	old[leaving-1].Kill()
	l.Brokers = append(append([]*serve.Broker{added}, old[:leaving-1]...), old[leaving:]...)
	l.AwaitProgress()
}
