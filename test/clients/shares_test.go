package clients

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/peer"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
	"github.com/brokerkit/brokerkit/test/internal/workload"
)

const shareGroup, jobs = "workers", "jobs"

// A record's value is ACTION-NUMBER. A member that can take that action does so at the record's
// first delivery, and otherwise accepts it. Once that is confirmed, it reports a line:
//
//	MEMBER ACTION VALUE DELIVERIES
//
// A program's members leave when its standard input ends.
var (
	everyAction  = []string{"accept", "release", "reject", "renew"}
	shareMembers = map[string][]string{
		"java-implicit": {"accept"},
		"java-explicit": everyAction,
		"java-limited":  everyAction,
		"franz-go":      everyAction,
		"librdkafka":    {"accept", "release", "reject"},
	}
)

// A shareClient runs members of the share group.
type shareClient struct {
	// reports returns the lines so far, and an error if the members have failed.
	reports func() (string, error)
	stop    func() error
}

type shareReport struct {
	member, action, value string
	deliveries            int
}

func TestThreeLibrariesShareAQueueOnDefaultSettings(t *testing.T) {
	t.Parallel()
	addr := serve.Start(t, serve.Config{}).Addr
	producer := newFranz(t, addr, kgo.DefaultProduceTopic(jobs), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	admin := kadm.NewClient(producer)
	_, err := admin.CreateTopic(patient(t), partitions, 1, nil, jobs)
	require.NoError(t, err)
	running := []shareClient{
		startShareProgram(t, kafka.Command(t, "testdata/Share.java", addr, shareGroup, jobs)),
		startShareProgram(t, librdkafkaShare(t, addr)),
		startFranzShare(t, addr),
	}
	awaitShareMembers(t, admin, len(shareMembers), running...)

	var values []string
	rng := rand.New(rand.NewPCG(1, 0))
	for ctx := patient(t); ; {
		reports := awaitFinished(t, running, values)
		untried := untriedActions(reports)
		if len(untried) == 0 {
			break
		}
		require.NoError(t, ctx.Err(), "after %d records, these are yet to happen: %v", len(values), untried)
		var records []*kgo.Record
		for i := range 8 * partitions {
			values = append(values, fmt.Sprint(everyAction[rng.IntN(len(everyAction))], "-", len(values)))
			records = append(records, &kgo.Record{Partition: int32(i % partitions), Value: []byte(values[len(values)-1])})
		}
		require.NoError(t, producer.ProduceSync(ctx, records...).FirstErr())
	}
	for _, c := range running {
		require.NoError(t, c.stop())
	}
	awaitShareMembers(t, admin, 0)

	finished, releases := map[string][]shareReport{}, map[string]int{}
	for _, r := range awaitFinished(t, running, values) {
		if r.finishes() {
			finished[r.value] = append(finished[r.value], r)
		} else if r.action == "release" {
			releases[r.value]++
		}
	}
	require.Len(t, finished, len(values))
	for value, reports := range finished {
		require.Len(t, reports, 1, value)
		require.Equal(t, 1+releases[value], reports[0].deliveries, "the deliveries of %s", value)
	}
	offsets, err := admin.DescribeShareGroupOffsets(patient(t), shareGroup)
	require.NoError(t, err)
	for p := range int32(partitions) {
		assert.EqualValues(t, len(values)/partitions, offsets[shareGroup].Offsets[jobs][p].StartOffset)
	}
}

func (r shareReport) finishes() bool { return r.action == "accept" || r.action == "reject" }

func untriedActions(reports []shareReport) (untried []string) {
	for member, actions := range shareMembers {
		for _, action := range actions {
			if !slices.ContainsFunc(reports, func(r shareReport) bool { return r.member == member && r.action == action }) {
				untried = append(untried, member+" "+action)
			}
		}
	}
	return untried
}

// awaitShareMembers waits until the group has n members, each with an assignment.
func awaitShareMembers(t *testing.T, admin *kadm.Client, n int, running ...shareClient) (group kadm.DescribedShareGroup) {
	workload.Eventually(t, "the share group's members", func(ctx context.Context) error {
		for _, c := range running {
			_, err := c.reports()
			require.NoError(t, err)
		}
		groups, err := admin.DescribeShareGroups(ctx, shareGroup)
		group = groups[shareGroup]
		waiting := slices.ContainsFunc(group.Members, func(m kadm.ShareGroupMember) bool { return len(m.Assignment) == 0 })
		if waiting || len(group.Members) != n {
			return errors.Join(err, fmt.Errorf("the group is %+v", group))
		}
		return errors.Join(err, group.Err)
	})
	return group
}

// awaitFinished returns every report, once each of the values has been accepted or rejected.
func awaitFinished(t *testing.T, running []shareClient, values []string) (reports []shareReport) {
	workload.Eventually(t, "the records to be finished", func(context.Context) error {
		reports = nil
		finished := map[string]bool{}
		for _, c := range running {
			text, err := c.reports()
			require.NoError(t, err)
			for line := range strings.Lines(text[:strings.LastIndex(text, "\n")+1]) {
				var r shareReport
				_, err := fmt.Sscan(line, &r.member, &r.action, &r.value, &r.deliveries)
				require.NoError(t, err, line)
				reports = append(reports, r)
				finished[r.value] = finished[r.value] || r.finishes()
			}
		}
		if i := slices.IndexFunc(values, func(value string) bool { return !finished[value] }); i >= 0 {
			return fmt.Errorf("nobody has finished %s", values[i])
		}
		return nil
	})
	return reports
}

// librdkafkaShare uses the wheel that test/run installs, since Debian's librdkafka has no share consumer.
func librdkafkaShare(t *testing.T, addr string) *exec.Cmd {
	packages, err := peer.Path("python")
	require.NoError(t, err)
	cmd := exec.Command("/usr/bin/python3", "testdata/share.py", addr, shareGroup, jobs)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+packages)
	return cmd
}

func startShareProgram(t *testing.T, cmd *exec.Cmd) shareClient {
	in, err := cmd.StdinPipe()
	require.NoError(t, err)
	p := proc.Background(t, cmd)
	return shareClient{
		reports: func() (string, error) {
			select {
			case <-p.Done():
				return p.Stdout(), p.Wait()
			default:
				return p.Stdout(), nil
			}
		},
		stop: func() error { return errors.Join(in.Close(), p.Wait()) },
	}
}

// franzShare is franz-go's member of the group.
type franzShare struct {
	client *kgo.Client

	mu      sync.Mutex
	reports strings.Builder
	err     error
}

func startFranzShare(t *testing.T, addr string) shareClient {
	m := &franzShare{}
	m.client = newFranz(t, addr, kgo.ClientID("franz-go"), kgo.ShareGroup(shareGroup), kgo.ConsumeTopics(jobs),
		kgo.ShareAckCallback(func(_ *kgo.Client, results kgo.ShareAckResults) { m.fail(results.Error()) }))
	polling, stopPolling := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for fetches := m.client.PollFetches(polling); polling.Err() == nil; fetches = m.client.PollFetches(polling) {
			m.fail(fetches.Err())
			m.process(t.Context(), fetches.Records())
		}
	})
	stop := func() error {
		stopPolling()
		running.Wait()
		return m.client.LeaveGroupContext(t.Context())
	}
	return shareClient{stop: stop, reports: func() (string, error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.reports.String(), m.err
	}}
}

func (m *franzShare) fail(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.err = errors.Join(m.err, err)
}

func (m *franzShare) process(ctx context.Context, records []*kgo.Record) {
	var reports strings.Builder
	for _, r := range records {
		if strings.HasPrefix(string(r.Value), "renew") {
			acknowledge(&reports, r, kgo.AckRenew)
		}
	}
	m.fail(m.client.FlushAcks(ctx))
	for _, r := range records {
		switch action, _, _ := strings.Cut(string(r.Value), "-"); {
		case action == "reject":
			acknowledge(&reports, r, kgo.AckReject)
		case action == "release" && r.DeliveryCount() == 1:
			acknowledge(&reports, r, kgo.AckRelease)
		default:
			acknowledge(&reports, r, kgo.AckAccept)
		}
	}
	m.fail(m.client.FlushAcks(ctx))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.reports.WriteString(reports.String())
}

func acknowledge(reports io.Writer, r *kgo.Record, status kgo.AckStatus) {
	r.Ack(status)
	fmt.Fprintln(reports, "franz-go", status, string(r.Value), r.DeliveryCount())
}
