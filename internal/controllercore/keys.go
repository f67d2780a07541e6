package controllercore

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/brokerkit/brokerkit"
)

// The keys of Kafka's ZooKeeper layout. Operators may write some of them, so those hold only
// requests and mirrors. The authoritative state is under /state and in each partition's state.
const (
	ClusterIDKey       = "/cluster/id"
	ControllerKey      = "/controller"
	ControllerEpochKey = "/controller_epoch"
	BrokersDir         = "/brokers/ids"
	TopicsDir          = "/brokers/topics"
	TopicConfigDir     = "/config/topics"
	BrokerConfigDir    = "/config/brokers"
	GroupConfigDir     = "/config/groups"
	UserConfigDir      = "/config/users"
	ClientConfigDir    = "/config/clients"
	IPConfigDir        = "/config/ips"
	AdminDir           = "/admin"
	DeleteDir          = "/admin/delete_topics"
	ReassignKey        = "/admin/reassign_partitions"
	PreferredKey       = "/admin/preferred_replica_election"
	ProducerIDKey      = "/latest_producer_id_block"
)

// Our own keys.
const (
	brokerEpochDir        = "/brokers/epochs"
	brokerStateDir        = "/state/brokers"
	settingsStateDir      = "/state/settings"
	topicStateDir         = "/state/topics"
	pendingDeletionDir    = "/state/removals"
	groupSettingsStateDir = "/state/groups"
	aclStateDir           = "/state/acls"
	quotasStateDir        = "/state/quotas"
	// CredentialsDir holds secrets, which a back end must hide from unauthenticated clients.
	CredentialsDir = "/state/scram"

	producerIDStateKey = "/state/producer_id_block"
)

// stateVersion is the version of every document under /state and of a partition's state. Adding a
// field that an older controller may safely drop does not change it. Any other change may be
// written only after the store's format has been raised.
const stateVersion = 1

// WatchedDirs returns the keys whose children [Core.Observe] must be told of.
func WatchedDirs() []string {
	return []string{BrokersDir, TopicsDir, TopicConfigDir, BrokerConfigDir, GroupConfigDir, UserConfigDir, ClientConfigDir, IPConfigDir, AdminDir, DeleteDir}
}

// FirstFormatOf returns the first format that has one of the [WatchedDirs].
func FirstFormatOf(dir string) int {
	switch dir {
	case GroupConfigDir:
		return GroupSettingsFormat
	case UserConfigDir, ClientConfigDir, IPConfigDir:
		return QuotasFormat
	}
	return 1
}

// LoadedDirs returns the keys whose children [Load] needs. It also needs [LoadedKeys].
func LoadedDirs() []string {
	return append(WatchedDirs(), brokerStateDir, settingsStateDir, topicStateDir, pendingDeletionDir, aclStateDir, CredentialsDir, groupSettingsStateDir, quotasStateDir)
}

// BrokerKey returns the ephemeral key of a broker's [Registration].
func BrokerKey(id brokerkit.BrokerID) string { return BrokersDir + "/" + brokerName(id) }

// BrokerEpochKey returns the key that counts a broker's registrations.
func BrokerEpochKey(id brokerkit.BrokerID) string { return brokerEpochDir + "/" + brokerName(id) }

func partitionKey(topic string, partition int32) string {
	return TopicsDir + "/" + topic + "/partitions/" + strconv.Itoa(int(partition)) + "/state"
}

func brokerName(id brokerkit.BrokerID) string {
	if id == AllBrokers {
		return "<default>"
	}
	return strconv.Itoa(int(id))
}

// parseBrokerName accepts only what brokerName returns, so that no two keys name one broker.
func parseBrokerName(name string) (brokerkit.BrokerID, error) {
	if name == brokerName(AllBrokers) {
		return AllBrokers, nil
	}
	id, err := strconv.ParseUint(name, 10, 31)
	if err != nil || brokerName(brokerkit.BrokerID(id)) != name {
		return 0, fmt.Errorf("%q is not a broker id", name)
	}
	return brokerkit.BrokerID(id), nil
}

// Registration is what a live broker says of itself.
type Registration struct {
	ID          brokerkit.BrokerID
	Addr, Rack  string
	Listeners   map[string]string
	Epoch       int64
	DirectoryID string
	// DiskFull is as of registering.
	DiskFull bool
	Continuity
	// MinISR is the min.insync.replicas that the broker started with. A release that knows
	// nothing of eligible leader replicas leaves it zero.
	MinISR int
}

// Continuity lets the controller tell whether a broker has the same data directory, in the same
// state, as under its last registration. A broker writes each epoch to its directory before it
// registers under it. Zero in any field means unknown.
type Continuity struct {
	// FoundEpoch is the broker epoch that the directory held before this registration, and
	// RecordedEpoch the one that it holds now. They are equal if it could not be written.
	FoundEpoch    int64 `json:"found_epoch,omitempty"`
	RecordedEpoch int64 `json:"recorded_epoch,omitempty"`
	// CleanEpoch is the epoch of a registration from which no data has been lost: the broker
	// stopped cleanly, or its process is still running. A copy of the directory that was taken from
	// a running broker has none.
	CleanEpoch int64 `json:"clean_epoch,omitempty"`
}

type registrationDoc struct {
	Version     int               `json:"version"`
	Host        string            `json:"host"`
	Port        int               `json:"port"`
	Endpoints   []string          `json:"endpoints"`
	Protocols   map[string]string `json:"listener_security_protocol_map"`
	JMXPort     int               `json:"jmx_port"`
	Timestamp   int64             `json:"timestamp,string"`
	Rack        string            `json:"rack,omitempty"`
	Addr        string            `json:"addr"`
	Listeners   map[string]string `json:"listeners,omitempty"`
	Epoch       int64             `json:"broker_epoch"`
	DirectoryID string            `json:"directory_id"`
	DiskFull    bool              `json:"disk_full,omitempty"`
	MinISR      int               `json:"min_isr,omitempty"`
	Continuity
}

// Encode returns the value of the broker's key.
func (r Registration) Encode(now time.Time) []byte {
	doc := registrationDoc{
		Version: 4, Host: r.Addr, Port: -1, JMXPort: -1, Timestamp: now.UnixMilli(),
		Endpoints: []string{"PLAINTEXT://" + r.Addr}, Protocols: map[string]string{"PLAINTEXT": "PLAINTEXT"},
		Rack: r.Rack, Addr: r.Addr, Listeners: r.Listeners, Epoch: r.Epoch, DirectoryID: r.DirectoryID, DiskFull: r.DiskFull,
		MinISR: r.MinISR, Continuity: r.Continuity,
	}
	// A transport of the user's own may have addresses of another form.
	if host, port, err := net.SplitHostPort(r.Addr); err == nil {
		if number, err := strconv.Atoi(port); err == nil {
			doc.Host, doc.Port = host, number
		}
	}
	return encode(doc)
}

// DecodeRegistration parses the value of a broker's key.
func DecodeRegistration(id brokerkit.BrokerID, value []byte) (Registration, error) {
	var doc registrationDoc
	if err := decode(value, 5, &doc); err != nil {
		return Registration{}, err
	}
	if id < 0 || doc.Epoch <= 0 {
		return Registration{}, errors.New("it has no broker_epoch, so no brokerkit broker wrote it")
	}
	return Registration{
		ID: id, Addr: doc.Addr, Rack: doc.Rack, Listeners: doc.Listeners, Epoch: doc.Epoch, DirectoryID: doc.DirectoryID, DiskFull: doc.DiskFull,
		MinISR: doc.MinISR, Continuity: doc.Continuity,
	}, nil
}

// encode marshals one of this package's documents, which cannot fail.
func encode(doc any) []byte {
	value, _ := json.Marshal(doc)
	return value
}

// decode parses a document whose version is from 1 to newest.
func decode(value []byte, newest int, doc any) error {
	var head struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(value, &head); err != nil {
		return err
	}
	if head.Version < 1 || head.Version > newest {
		return fmt.Errorf("it has version %d, and this broker reads 1 to %d", head.Version, newest)
	}
	return json.Unmarshal(value, doc)
}
