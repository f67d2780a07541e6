package controllercore

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit"
)

// TermKey holds a copy of the controller epoch where operators do not write, so that the epoch
// keeps rising even if [ControllerEpochKey] is edited or deleted.
const TermKey = "/state/controller_epoch"

// BrokerRecordKey returns the key that records the registration which the controller last admitted.
func BrokerRecordKey(id brokerkit.BrokerID) string { return brokerStateDir + "/" + brokerName(id) }

// EncodeEpoch returns the value of a key that holds an epoch.
func EncodeEpoch(epoch int64) []byte { return strconv.AppendInt(nil, epoch, 10) }

// decodeEpoch returns zero for anything but a number from zero to limit.
func decodeEpoch(value []byte, limit int64) int64 {
	epoch, err := strconv.ParseInt(strings.TrimSpace(string(value)), 10, 64)
	if err != nil || epoch < 0 || epoch > limit {
		return 0
	}
	return epoch
}

// NextControllerEpoch returns the epoch of a new term, given the values of [ControllerEpochKey] and
// [TermKey]. It ignores a value of the former that is so high that the epochs could run out.
func NextControllerEpoch(epochValue, termValue []byte) int32 {
	return int32(max(decodeEpoch(epochValue, math.MaxInt32/2), decodeEpoch(termValue, math.MaxInt32-1))) + 1
}

// NextBrokerEpoch returns the epoch of a new registration, given the values of
// [BrokerEpochKey] and [BrokerRecordKey].
func NextBrokerEpoch(counter, record []byte) int64 {
	var admitted brokerRecord
	_ = decode(record, stateVersion, &admitted) // absent before the first admission
	return max(decodeEpoch(counter, math.MaxInt64/2), min(admitted.Epoch, math.MaxInt64-1)) + 1
}

type controllerDoc struct {
	Version   int                `json:"version"`
	ID        brokerkit.BrokerID `json:"brokerid"`
	Timestamp int64              `json:"timestamp,string"`
}

// EncodeController returns the value of [ControllerKey].
func EncodeController(id brokerkit.BrokerID, now time.Time) []byte {
	return encode(controllerDoc{Version: 1, ID: id, Timestamp: now.UnixMilli()})
}

// DecodeController returns the broker that a value of [ControllerKey] names.
func DecodeController(value []byte) (brokerkit.BrokerID, error) {
	doc := controllerDoc{ID: brokerkit.NoBroker}
	if err := decode(value, 2, &doc); err != nil {
		return brokerkit.NoBroker, err
	}
	if doc.ID < 0 {
		return brokerkit.NoBroker, errors.New(`it has no "brokerid"`)
	}
	return doc.ID, nil
}

// clusterDoc is Kafka's, in which the version is a string.
type clusterDoc struct {
	Version string `json:"version"`
	ID      string `json:"id"`
	// CopyOf stands in for ID while the cluster's keys are being copied in.
	CopyOf string `json:"copy_of,omitempty"`
}

// EncodeUnfinishedCopy returns the value of [ClusterIDKey] that keeps every broker
// out of a store while a cluster is copied into it.
func EncodeUnfinishedCopy(id string) []byte { return encode(clusterDoc{Version: "1", CopyOf: id}) }

// EncodeClusterID returns the value of [ClusterIDKey].
func EncodeClusterID(id string) []byte { return encode(clusterDoc{Version: "1", ID: id}) }

// DecodeClusterID parses the value of [ClusterIDKey].
func DecodeClusterID(value []byte) (string, error) {
	var doc clusterDoc
	if err := json.Unmarshal(value, &doc); err != nil {
		return "", fmt.Errorf("%s cannot be read: %w", ClusterIDKey, err)
	}
	if doc.CopyOf != "" {
		return "", fmt.Errorf("the store holds an unfinished copy of cluster %s: run the copy again", doc.CopyOf)
	}
	if doc.ID == "" {
		return "", fmt.Errorf(`%s has no "id"`, ClusterIDKey)
	}
	return doc.ID, nil
}
