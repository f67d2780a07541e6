package controllercore

import (
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/formats"
)

const (
	// FormatKey holds the format of all the other keys, as a number. No format may move or
	// change it, or this release could not refuse that format.
	FormatKey = "/state/format"
	// LastRegistrationKey is written by every registration, so that a transaction can be
	// made conditional on there having been none. It names the broker.
	LastRegistrationKey = "/state/last_registration"

	brokerFormatsDir = "/brokers/formats"
)

// BrokerFormatsKey returns the key of the formats that a broker supported when it last registered.
// The key is not ephemeral.
func BrokerFormatsKey(id brokerkit.BrokerID) string { return brokerFormatsDir + "/" + brokerName(id) }

// EncodeFormat returns the value of [FormatKey].
func EncodeFormat(format int) []byte { return strconv.AppendInt(nil, int64(format), 10) }

// DecodeFormat parses the value of [FormatKey], and refuses a format that is not supported.
func DecodeFormat(value []byte, supported formats.Range) (int, error) {
	format, err := strconv.Atoi(strings.TrimSpace(string(value)))
	if err != nil || format < 1 {
		return 0, fmt.Errorf("%s is missing or is not a format's number: restore it", FormatKey)
	}
	return format, supported.Check("the store", format)
}

type formatsDoc struct {
	Version int `json:"version"`
	Min     int `json:"min"`
	Max     int `json:"max"`
}

// EncodeFormats returns the value of a [BrokerFormatsKey].
func EncodeFormats(r formats.Range) []byte { return encode(formatsDoc{stateVersion, r.Min, r.Max}) }

// BrokerSupport is what the store says about the formats that one broker supports.
type BrokerSupport struct {
	ID brokerkit.BrokerID
	// Formats is zero if its key cannot be read.
	Formats formats.Range
	// HoldsReplicas is set if the broker is a replica of some partition, or if any partition's
	// state cannot be read.
	HoldsReplicas bool
}

// FormatSupport returns, in order of id, every broker that has ever registered, given the
// children of the [CopiedDirs] and the [CopiedKeys].
func FormatSupport(keys map[string][]byte) []BrokerSupport {
	known := map[brokerkit.BrokerID]bool{}
	holders := map[brokerkit.BrokerID]bool{}
	unsure := false
	for key, value := range keys {
		switch path.Dir(key) {
		case brokerFormatsDir, brokerEpochDir, brokerStateDir:
			if id, err := parseBrokerName(path.Base(key)); err == nil && id != AllBrokers {
				known[id] = true
			}
		case topicStateDir:
			unsure = !addHolders(holders, path.Base(key), value, keys) || unsure
		}
	}
	var all []BrokerSupport
	for _, id := range sortedKeys(known) {
		var doc formatsDoc
		if decode(keys[BrokerFormatsKey(id)], stateVersion, &doc) != nil {
			doc = formatsDoc{}
		}
		all = append(all, BrokerSupport{ID: id, Formats: formats.Range{Min: doc.Min, Max: doc.Max}, HoldsReplicas: unsure || holders[id]})
	}
	return all
}

// addHolders adds a topic's replicas to holders, and reports whether all of the topic could be
// read.
func addHolders(holders map[brokerkit.BrokerID]bool, name string, value []byte, keys map[string][]byte) bool {
	t, err := decodeTopic(name, value)
	if err != nil {
		return false
	}
	for i := range t.Partitions {
		record, err := decodePartition(t.ID, keys[partitionKey(name, i)])
		if err != nil {
			return false
		}
		for _, id := range record.Replicas {
			holders[id] = true
		}
	}
	return true
}
