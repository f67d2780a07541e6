package assignors

import (
	"context"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
)

// A question is a group for one of Kafka's classes. Its members send what the
// strategy of ours would, so Java also checks our encodings.
type question struct {
	class string
	ours  assignor.Assignor
	group assignor.Group
}

func askJava(t *testing.T, questions []question) []assignor.Plan {
	t.Helper()
	var in strings.Builder
	for _, q := range questions {
		for _, topic := range q.group.Topics {
			for p := range int(topic.Partitions) {
				fields := []string{"partition", topic.Name, fmt.Sprint(p)}
				if p < len(topic.Racks) {
					fields = append(fields, topic.Racks[p]...)
				}
				fmt.Fprintln(&in, strings.Join(fields, "\t"))
			}
		}
		for _, m := range q.group.Members {
			if j, ok := q.ours.(assignor.Joiner); ok {
				m.UserData = j.JoinData(context.Background(), m)
			}
			subscription, err := assignor.EncodeSubscription(m)
			require.NoError(t, err)
			fmt.Fprintf(&in, "member\t%s\t%s\t%s\n", m.ID, m.InstanceID, base64.StdEncoding.EncodeToString(subscription))
		}
		fmt.Fprintf(&in, "assign\t%s\n", q.class)
	}
	path := filepath.Join(t.TempDir(), "groups")
	require.NoError(t, os.WriteFile(path, []byte(in.String()), 0o600))

	var plans []assignor.Plan
	for line := range strings.Lines(kafka.Run(t, "testdata/Assign.java", path)) {
		var plan assignor.Plan
		for pair := range slices.Chunk(strings.Split(strings.TrimSuffix(line, "\n"), "\t"), 2) {
			encoded, err := base64.StdEncoding.DecodeString(pair[1])
			require.NoError(t, err)
			share, err := assignor.DecodeAssignment(encoded)
			require.NoError(t, err)
			plan.Add(pair[0], "")
			for topic, partitions := range share.Partitions {
				slices.Sort(partitions)
				plan.Add(pair[0], topic, partitions...)
			}
		}
		plans = append(plans, plan)
	}
	require.Len(t, plans, len(questions))
	return plans
}

func randomGroup(seed, racks int) assignor.Group {
	shape := assignortest.Shape{Members: 4 + seed%5*4, Topics: 6, Partitions: 6 + seed%4*8, Racks: racks, EqualSubscriptions: seed%3 == 0}
	return assignortest.RandomGroup(rand.New(rand.NewPCG(uint64(seed), uint64(racks))), shape)
}

func TestRangeAndRoundRobinEqualKafkas(t *testing.T) {
	var questions []question
	for seed := range 1000 {
		for _, racks := range []int{0, 2 + seed%3} {
			g := randomGroup(seed, racks)
			if seed%10 == 0 { // Java orders these two differently from their bytes
				for i := range g.Members {
					g.Members[i].ID = []string{"\uFF21", "\U0001F600", "é"}[i%3] + g.Members[i].ID
				}
			}
			questions = append(questions, question{"RangeAssignor", assignor.Range(), g}, question{"RoundRobinAssignor", assignor.RoundRobin(), g})
		}
	}
	for i, want := range askJava(t, questions) {
		q := questions[i]
		got, err := q.ours.Assign(q.group)
		require.NoError(t, err)
		require.Equal(t, want, got, "%s on %+v", q.class, q.group)
	}
}
