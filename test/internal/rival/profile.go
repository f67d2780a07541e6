package rival

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/proc"
)

var profile = flag.String("profile", "", "the `file` in which perf leaves a CPU profile of brokerkit's last measured part")

// Profile has perf sample the brokers' stacks, the kernel's part included, until stop is called.
// It does nothing without the flag -profile, or to Kafka.
func (c *Cluster) Profile() (stop func()) {
	if *profile == "" || !c.profiled {
		return func() {}
	}
	var pids []string
	for _, n := range c.running() {
		pids = append(pids, strconv.Itoa(n.process.PID()))
	}
	perfCommands, commands, err := os.Pipe()
	require.NoError(c.tb, err)
	defer perfCommands.Close()
	replies, perfReplies, err := os.Pipe()
	require.NoError(c.tb, err)

	cmd := exec.Command("perf", "record", "--event=cpu-clock", "--freq=2000", "-g", "--no-buildid", "--no-bpf-event",
		"--delay=-1", "--control=fd:3,4", "--pid="+strings.Join(pids, ","), "--output="+*profile)
	cmd.ExtraFiles = []*os.File{perfCommands, perfReplies}
	perf := proc.Background(c.tb, cmd)
	require.NoError(c.tb, perfReplies.Close())
	_, err = fmt.Fprintln(commands, "enable")
	require.NoError(c.tb, err)
	_, err = replies.Read(make([]byte, len("ack\n\x00")))
	require.NoError(c.tb, err, "perf did not start")

	return func() {
		defer commands.Close()
		defer replies.Close()
		_, _ = fmt.Fprintln(commands, "stop") // perf has ended by itself if the brokers have
		require.NoError(c.tb, perf.Wait())
	}
}
