package conformance

import (
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// patienceMillis is the timeout of requests that should not time out.
	patienceMillis = 30_000
	mebibyte       = 1 << 20
)

// A topic is what requests need to name one, at any version.
type topic struct {
	name string
	id   [16]byte
}

// stage returns a session for setting a scene. It has the highest version of
// every API, and what it records is not compared.
func (s *session) stage() *session {
	if s.backstage == nil {
		s.backstage = newClusterSession(s.t, s.target, s.addrs, noAPI, 0, s.prefix)
	}
	return s.backstage
}

const noAPI = -1

func (s *session) isStage() bool {
	_, ok := s.pinned[noAPI]
	return ok
}

// topic creates a topic with settings of the form "name=value", and returns once
// its partitions take writes.
func (s *session) topic(short string, partitions int32, settings ...string) topic {
	s.t.Helper()
	created := call(s.stage(), createTopics(newTopic(s.name(short), partitions, 1, settings...))).Topics[0]
	s.requireOK(created.ErrorCode)
	t := topic{created.Topic, created.TopicID}
	s.alias(t.id, short)
	if s.target == reference {
		s.awaitWritable(t, partitions)
	}
	return t
}

// missingTopic returns a name and an id that no topic has.
func (s *session) missingTopic() topic {
	t := topic{s.name("missing"), [16]byte([]byte("no topic's id..."))}
	s.alias(t.id, "missing")
	return t
}

func (s *session) awaitWritable(t topic, partitions int32) {
	s.t.Helper()
	for partition := range partitions {
		s.await(t.name+" has leaders", func() bool {
			return call(s.stage(), listOffsets(t, offsetAt(partition, latest))).Topics[0].Partitions[0].ErrorCode == 0
		})
	}
}

// write appends batches, which must be accepted.
func (s *session) write(t topic, partition int32, batches ...batch) {
	s.t.Helper()
	for _, b := range batches {
		s.requireOK(call(s.stage(), produce(t, partition, b.encode())).Topics[0].Partitions[0].ErrorCode)
	}
}

// noteLog records the bounds of a topic's first partition, and everything in it.
func (s *session) noteLog(label string, t topic) {
	s.t.Helper()
	start := call(s.stage(), listOffsets(t, offsetAt(0, earliest))).Topics[0].Partitions[0].Offset
	s.note(label, call(s.stage(), fetch(from(t, position(0, start)))).Topics[0].Partitions[0])
}

// requireOK stops the play unless a request that sets the scene succeeded.
func (s *session) requireOK(code int16) {
	s.t.Helper()
	require.NoError(s.t, kerr.ErrorForCode(code), s.target.name)
}

var (
	markers       = make(chan string, 64) // topics that no play is using to settle
	markersWorked atomic.Int64
)

// settle waits until Kafka's broker has applied all that its controller has
// acknowledged. brokerkit is given no such time: it answers only once a change
// is in effect.
func (s *session) settle() {
	s.t.Helper()
	if s.target != reference {
		return
	}
	var marker string
	select {
	case marker = <-markers:
	default:
		marker = "marker-" + strconv.FormatInt(markersWorked.Add(1), 10)
		s.requireOK(call(s.stage(), createTopics(newTopic(marker, 1, 1))).Topics[0].ErrorCode)
	}
	// A broker shows a change before it acts on it, but acts before it shows the next.
	for range 2 {
		value := strconv.FormatInt(markersWorked.Add(1), 10)
		s.requireOK(call(s.stage(), alterIncrementally(topicResource(marker), set("retention.ms", value))).Resources[0].ErrorCode)
		s.await("the controller's changes arrive", func() bool {
			configs := call(s.stage(), describeConfigs(topicResource(marker), "retention.ms")).Resources[0].Configs
			return len(configs) == 1 && *configs[0].Value == value
		})
	}
	markers <- marker
}

// onlyOwn returns the items whose name belongs to this play.
func onlyOwn[T any](s *session, items []T, name func(T) string) []T {
	own := slices.DeleteFunc(items, func(item T) bool { return !strings.HasPrefix(name(item), s.prefix) })
	if len(own) == 0 {
		return nil // as an empty list decodes, whether or not other plays had items
	}
	return own
}

// edited returns v after edit has changed it.
func edited[T any](v *T, edit func(*T)) *T {
	edit(v)
	return v
}

func (s *session) newProducer() int64 {
	s.t.Helper()
	var resp *kmsg.InitProducerIDResponse
	s.await("producer ids are handed out", func() bool {
		resp = call(s.stage(), kmsg.NewPtrInitProducerIDRequest())
		return resp.ErrorCode != kerr.CoordinatorLoadInProgress.Code
	})
	s.requireOK(resp.ErrorCode)
	return resp.ProducerID
}
