package controller

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/peerlimit"
	"github.com/brokerkit/brokerkit/internal/rebalance"
)

// messageVersion is the version of the JSON documents that nodes exchange. Adding an operation, or
// a field that an older node may ignore, does not change it. A later version may be sent only after
// the store's format has been raised.
const messageVersion = 1

// op is what a request asks of the controller.
type op string

const (
	opPoll              op = "poll"
	opShutdown          op = "shutdown"
	opProposeISR        op = "propose_isr"
	opReport            op = "report"
	opProducerIDs       op = "producer_ids"
	opCreateTopics      op = "create_topics"
	opDeleteTopics      op = "delete_topics"
	opCreatePartitions  op = "create_partitions"
	opAlterSettings     op = "alter_settings"
	opReassign          op = "reassign"
	opElectLeaders      op = "elect_leaders"
	opAddACLs           op = "add_acls"
	opRemoveACLs        op = "remove_acls"
	opSetCredentials    op = "set_credentials"
	opRemoveCredentials op = "remove_credentials"
	opAlterQuotas       op = "alter_quotas"
	opUnassigned        op = "unassigned_logs"
	opRestoreStatus     op = "restore_status"
	opAdoptTopics       op = "adopt_topics"
	opConfirmRestore    op = "confirm_restore"
	opAwaitBrokers      op = "await_brokers"
)

// needsLogLists reports whether, after a restore, the operation waits for the brokers to list their
// logs.
func (o op) needsLogLists() bool {
	return slices.Contains([]op{opReport, opElectLeaders, opCreateTopics, opCreatePartitions, opRestoreStatus, opAdoptTopics}, o)
}

// awaitsBrokers reports whether the caller of an administrative request waits for the other brokers
// to apply the result. For a shutdown, the controller does that.
func (r request) awaitsBrokers() bool {
	return !r.ValidateOnly && !slices.Contains([]op{opShutdown, opBalanceStatus, opRebalanceInput}, r.Op)
}

// request has the fields of every operation.
type request struct {
	Version int                   `json:"version"`
	Op      op                    `json:"op"`
	From    controllercore.Caller `json:"from"`
	// Token is the same in every try of one call, so that the controller can recognise a retry.
	Token        string `json:"token,omitzero"`
	ValidateOnly bool   `json:"validate_only,omitzero"`
	Unclean      bool   `json:"unclean,omitzero"`
	// StoreVersion is the last store version that a polling broker has applied, under any broker
	// epoch.
	StoreVersion string `json:"store_version,omitzero"`
	DiskFull     bool   `json:"disk_full,omitzero"`

	After         controllercore.StreamOffset     `json:"after,omitzero"`
	Proposals     []brokerkit.ISRProposal         `json:"proposals,omitzero"`
	Reports       []brokerkit.ReplicaReport       `json:"reports,omitzero"`
	Topics        []controllercore.TopicSpec      `json:"topics,omitzero"`
	Deletions     []controllercore.TopicRef       `json:"deletions,omitzero"`
	NewPartitions []controllercore.PartitionsSpec `json:"growths,omitzero"`
	Changes       []controllercore.SettingsChange `json:"changes,omitzero"`
	Reassignments []controllercore.Reassignment   `json:"moves,omitzero"`
	Partitions    []brokerkit.TopicPartition      `json:"partitions,omitzero"`
	ACLs          []brokerkit.ACL                 `json:"acls,omitzero"`
	Logs          []brokerkit.LogID               `json:"logs,omitzero"`
	Adoptions     []controllercore.TopicRef       `json:"adoptions,omitzero"`
	Imports       []brokerkit.ImportChange        `json:"imports,omitzero"`
	Credentials   []controllercore.Credential     `json:"credentials,omitzero"`
	Quotas        []controllercore.QuotaChange    `json:"quotas,omitzero"`
	Balance       balanceRequest                  `json:"balance,omitzero"`
	SizesOf       []brokerkit.TopicPartition      `json:"sizes_of,omitzero"`
}

// reply answers a request.
type reply struct {
	Version int `json:"version"`
	// Refusal is set if none of the request was carried out.
	Refusal *controllercore.Refusal `json:"refusal,omitzero"`
	// Offset is where in the stream the result shows.
	Offset controllercore.StreamOffset `json:"position,omitzero"`

	Deltas          []*controllercore.Delta      `json:"deltas,omitzero"`
	Decisions       []brokerkit.ISRDecision      `json:"decisions,omitzero"`
	Outcomes        []outcome                    `json:"outcomes,omitzero"`
	FirstProducerID int64                        `json:"first_producer_id,omitzero"`
	Restore         controllercore.RestoreStatus `json:"restore,omitzero"`
	Balance         controllercore.BalanceStatus `json:"balance,omitzero"`
	Cluster         *rebalance.Cluster           `json:"cluster,omitzero"`
	Sizes           logSizes                     `json:"sizes,omitzero"`

	// retried is not sent. The caller's node sets it if an earlier try may have taken effect.
	retried bool
}

// outcome is the result for one item of an administrative call.
type outcome struct {
	Topic             string                  `json:"topic,omitzero"`
	ID                brokerkit.TopicID       `json:"id,omitzero"`
	Partition         int32                   `json:"partition,omitzero"`
	Partitions        int32                   `json:"partitions,omitzero"`
	ReplicationFactor int                     `json:"replication_factor,omitzero"`
	Refusal           *controllercore.Refusal `json:"refusal,omitzero"`
}

func decodeRequest(message []byte) (request, error) {
	var req request
	if err := checkCost(message); err != nil {
		return req, err
	}
	err := json.Unmarshal(message, &req)
	return req, checkMessage("request", req.Version, err)
}

// checkCost refuses a message that would take too much memory to decode.
func checkCost(message []byte) error {
	if peerlimit.JSONCost(message) > peerlimit.MaxCost {
		return fmt.Errorf("controller: %w: a request lists too much: %w", ErrLimit, peerlimit.ErrTooLarge)
	}
	return nil
}

func decodeReply(message []byte, to request) (reply, error) {
	var r reply
	err := json.Unmarshal(message, &r)
	if err == nil && r.Refusal == nil && !r.answers(to) {
		err = fmt.Errorf("it does not answer %q", to.Op)
	}
	return r, checkMessage("reply", r.Version, err)
}

// checkMessage returns the error for a decoded message. A wrong version is reported in preference
// to a parse error, which it may explain.
func checkMessage(kind string, version int, malformed error) error {
	switch {
	case version != messageVersion && (version != 0 || malformed == nil):
		return fmt.Errorf("controller: a %s has version %d, and this broker speaks %d", kind, version, messageVersion)
	case malformed != nil:
		return fmt.Errorf("controller: malformed %s: %w", kind, malformed)
	}
	return nil
}

// answers reports whether r has one result for each item of req.
func (r reply) answers(req request) bool {
	items := len(req.Topics) + len(req.Deletions) + len(req.NewPartitions) + len(req.Changes) + len(req.Reassignments) + len(req.Partitions) +
		len(req.ACLs) + len(req.Adoptions) + len(req.Imports) + len(req.Credentials) + len(req.Quotas)
	all := req.Op == opElectLeaders && req.Partitions == nil
	return (all || len(r.Outcomes) == items) && len(r.Decisions) == len(req.Proposals) && !slices.Contains(r.Deltas, nil)
}
