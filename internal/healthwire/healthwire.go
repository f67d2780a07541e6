// Package healthwire carries what `brokerkit status` asks each broker, for which Kafka's protocol
// has no call. A DescribeLogDirs request with an empty tagged field (KIP-482) is answered by a
// [Report], as JSON in the same field. So it has that request's security, and Kafka would ignore it.
package healthwire

import (
	"encoding/json"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
)

// tag is far above any of Kafka's.
const tag = 30050

// MaxExamples is how many partitions a [Partitions] names.
const MaxExamples = 3

// Report is one broker's view of itself and of the cluster.
type Report struct {
	Replicas int   `json:"replicas"`
	Leading  int   `json:"leading"`
	Bytes    int64 `json:"bytes"`
	DiskFull bool  `json:"disk_full"`
	// Failed counts its replicas whose log is damaged beyond repair or whose disk has failed.
	Failed Partitions `json:"failed"`
	// FirstFailure is the error of the first of those.
	FirstFailure string `json:"first_failure"`
	// DamagedRanges counts the ranges of records that are damaged now.
	DamagedRanges int64 `json:"damaged_ranges"`
	// Hanging counts the partitions led here with a transaction older than any may be.
	Hanging Partitions `json:"hanging"`

	Cluster Cluster `json:"cluster"`
	// Voters is empty unless the store has some. StoreError says why the store did not answer.
	Voters     []Voter `json:"voters"`
	StoreError string  `json:"store_error"`
}

// Cluster is what a broker's metadata shows.
type Cluster struct {
	ControllerEpoch int32 `json:"controller_epoch"`
	Format          int   `json:"format"`
	Restored        bool  `json:"restored"`
	Topics          int   `json:"topics"`
	Partitions      int   `json:"partitions"`
	// Down lists the brokers that have replicas and are not live.
	Down []brokerkit.BrokerID `json:"down"`
	// DownEmpty lists those that are down, and have none.
	DownEmpty []brokerkit.BrokerID `json:"down_empty"`
	Retired   []brokerkit.BrokerID `json:"retired"`
	// Importing counts the partitions that await a cut-over.
	Importing Partitions `json:"importing"`
	// A partition is in at most one of the first three. A replica that is being added is not missed.
	Offline         Partitions `json:"offline"`
	UnderMinISR     Partitions `json:"under_min_isr"`
	UnderReplicated Partitions `json:"under_replicated"`
	Moving          Partitions `json:"moving"`
}

// Partitions counts some partitions, and names the first few.
type Partitions struct {
	Count    int      `json:"count"`
	Examples []string `json:"examples"`
}

// Add counts one more.
func (p *Partitions) Add(tp brokerkit.TopicPartition) {
	p.Count++
	if len(p.Examples) < MaxExamples {
		p.Examples = append(p.Examples, tp.String())
	}
}

// Voter is one of the store's voters.
type Voter struct {
	ID        brokerkit.BrokerID `json:"id"`
	Addr      string             `json:"address"`
	Leader    bool               `json:"leader"`
	Joining   bool               `json:"joining"`
	Reachable bool               `json:"reachable"`
}

// StoreTimeout is how long a broker waits for its store, before it reports without.
const StoreTimeout = 4 * time.Second

// Ask marks a request.
func Ask(req *kmsg.DescribeLogDirsRequest) { req.UnknownTags.Set(tag, []byte{}) }

// IsAsked reports whether a request has the mark.
func IsAsked(req *kmsg.DescribeLogDirsRequest) (asked bool) {
	req.UnknownTags.Each(func(key uint32, _ []byte) { asked = asked || key == tag })
	return asked
}

// Put adds a report to a response, and returns its length.
func Put(resp *kmsg.DescribeLogDirsResponse, report *Report) int {
	value, _ := json.Marshal(report) // every Report can be encoded
	resp.UnknownTags.Set(tag, value)
	return len(value)
}

// Get returns a response's report, or nil if it has none.
func Get(resp *kmsg.DescribeLogDirsResponse) (report *Report, err error) {
	resp.UnknownTags.Each(func(key uint32, value []byte) {
		if key == tag {
			err = json.Unmarshal(value, &report)
		}
	})
	return report, err
}
