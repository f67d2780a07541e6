package broker_test

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"reflect"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	saslplain "github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/internal/peer"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/balancewire"
	"github.com/brokerkit/brokerkit/internal/restorewire"
)

var (
	theTopic   = brokerkit.Resource{Kind: brokerkit.ResourceTopic, Name: "t"}
	theGroup   = brokerkit.Resource{Kind: brokerkit.ResourceGroup, Name: "g"}
	theTxnID   = brokerkit.Resource{Kind: brokerkit.ResourceTransactionalID, Name: "x"}
	theCluster = brokerkit.Resource{Kind: brokerkit.ResourceCluster, Name: brokerkit.ClusterName}
)

func may(op brokerkit.Operation, r brokerkit.Resource) brokerkit.ACL {
	return brokerkit.ACL{Host: "*", Operation: op, Resource: r}
}

// rights lists, for every API, all that a client needs for a request about topic t, group g and
// transactional id x. Without any one of them it must be refused.
var rights = map[kmsg.Key][]brokerkit.ACL{
	kmsg.Produce:                    {may(brokerkit.OpWrite, theTopic)},
	kmsg.Fetch:                      {may(brokerkit.OpRead, theTopic)},
	kmsg.ListOffsets:                {may(brokerkit.OpDescribe, theTopic)},
	kmsg.Metadata:                   {may(brokerkit.OpDescribe, theTopic)},
	kmsg.OffsetForLeaderEpoch:       {may(brokerkit.OpDescribe, theTopic)},
	kmsg.InitProducerID:             {may(brokerkit.OpWrite, theTopic)},
	kmsg.CreateTopics:               {may(brokerkit.OpCreate, theTopic)},
	kmsg.DeleteTopics:               {may(brokerkit.OpDelete, theTopic)},
	kmsg.DeleteRecords:              {may(brokerkit.OpDelete, theTopic)},
	kmsg.CreatePartitions:           {may(brokerkit.OpAlter, theTopic)},
	kmsg.DescribeConfigs:            {may(brokerkit.OpDescribeConfigs, theTopic), may(brokerkit.OpDescribeConfigs, theGroup), may(brokerkit.OpDescribeConfigs, theCluster)},
	kmsg.AlterConfigs:               {may(brokerkit.OpAlterConfigs, theTopic), may(brokerkit.OpAlterConfigs, theGroup), may(brokerkit.OpAlterConfigs, theCluster)},
	kmsg.IncrementalAlterConfigs:    {may(brokerkit.OpAlterConfigs, theTopic), may(brokerkit.OpAlterConfigs, theGroup), may(brokerkit.OpAlterConfigs, theCluster)},
	kmsg.ListConfigResources:        {may(brokerkit.OpDescribeConfigs, theCluster)},
	kmsg.FindCoordinator:            {may(brokerkit.OpDescribe, theGroup)},
	kmsg.JoinGroup:                  {may(brokerkit.OpRead, theGroup)},
	kmsg.SyncGroup:                  {may(brokerkit.OpRead, theGroup)},
	kmsg.Heartbeat:                  {may(brokerkit.OpRead, theGroup)},
	kmsg.LeaveGroup:                 {may(brokerkit.OpRead, theGroup)},
	kmsg.OffsetCommit:               {may(brokerkit.OpRead, theGroup), may(brokerkit.OpRead, theTopic)},
	kmsg.OffsetFetch:                {may(brokerkit.OpDescribe, theGroup), may(brokerkit.OpDescribe, theTopic)},
	kmsg.OffsetDelete:               {may(brokerkit.OpDelete, theGroup), may(brokerkit.OpRead, theTopic)},
	kmsg.DescribeGroups:             {may(brokerkit.OpDescribe, theGroup)},
	kmsg.DeleteGroups:               {may(brokerkit.OpDelete, theGroup)},
	kmsg.ListGroups:                 {may(brokerkit.OpDescribe, theGroup)},
	kmsg.DescribeLogDirs:            {may(brokerkit.OpDescribe, theCluster)},
	kmsg.ListPartitionReassignments: {may(brokerkit.OpDescribe, theCluster)},
	kmsg.AlterPartitionAssignments:  {may(brokerkit.OpAlter, theCluster)},
	kmsg.ElectLeaders:               {may(brokerkit.OpAlter, theCluster)},
	kmsg.DescribeACLs:               {may(brokerkit.OpDescribe, theCluster)},
	kmsg.CreateACLs:                 {may(brokerkit.OpAlter, theCluster)},
	kmsg.DeleteACLs:                 {may(brokerkit.OpAlter, theCluster)},

	kmsg.DescribeTopicPartitions: {may(brokerkit.OpDescribe, theTopic)},
	kmsg.AlterReplicaLogDirs:     {may(brokerkit.OpAlter, theCluster)},
	kmsg.DescribeQuorum:          {may(brokerkit.OpDescribe, theCluster)},
	kmsg.UnregisterBroker:        {may(brokerkit.OpAlter, theCluster)},
	kmsg.RemoveRaftVoter:         {may(brokerkit.OpAlter, theCluster)},
	kmsg.UpdateFeatures:          {may(brokerkit.OpAlter, theCluster)},

	kmsg.ConsumerGroupHeartbeat: {may(brokerkit.OpRead, theGroup), may(brokerkit.OpDescribe, theTopic)},
	kmsg.ConsumerGroupDescribe:  {may(brokerkit.OpDescribe, theGroup)},

	kmsg.ShareGroupHeartbeat:       {may(brokerkit.OpRead, theGroup), may(brokerkit.OpDescribe, theTopic)},
	kmsg.ShareGroupDescribe:        {may(brokerkit.OpDescribe, theGroup)},
	kmsg.DescribeShareGroupOffsets: {may(brokerkit.OpDescribe, theGroup), may(brokerkit.OpDescribe, theTopic)},
	kmsg.AlterShareGroupOffsets:    {may(brokerkit.OpRead, theGroup), may(brokerkit.OpRead, theTopic)},
	kmsg.DeleteShareGroupOffsets:   {may(brokerkit.OpDelete, theGroup), may(brokerkit.OpRead, theTopic)},

	kmsg.DescribeUserSCRAMCredentials: {may(brokerkit.OpDescribe, theCluster)},
	kmsg.AlterUserSCRAMCredentials:    {may(brokerkit.OpAlter, theCluster)},
	kmsg.DescribeClientQuotas:         {may(brokerkit.OpDescribeConfigs, theCluster)},
	kmsg.AlterClientQuotas:            {may(brokerkit.OpAlterConfigs, theCluster)},

	kmsg.AddPartitionsToTxn:   {may(brokerkit.OpWrite, theTxnID), may(brokerkit.OpWrite, theTopic)},
	kmsg.AddOffsetsToTxn:      {may(brokerkit.OpWrite, theTxnID), may(brokerkit.OpRead, theGroup)},
	kmsg.TxnOffsetCommit:      {may(brokerkit.OpWrite, theTxnID), may(brokerkit.OpRead, theGroup), may(brokerkit.OpRead, theTopic)},
	kmsg.EndTxn:               {may(brokerkit.OpWrite, theTxnID)},
	kmsg.DescribeTransactions: {may(brokerkit.OpDescribe, theTxnID)},
	kmsg.DescribeProducers:    {may(brokerkit.OpRead, theTopic)},
	kmsg.WriteTxnMarkers:      {may(brokerkit.OpAlter, theCluster)},
	kmsg.ListTransactions:     {may(brokerkit.OpDescribe, theTxnID)},

	kmsg.InitializeShareGroupState:  {may(brokerkit.OpClusterAction, theCluster)},
	kmsg.ReadShareGroupState:        {may(brokerkit.OpClusterAction, theCluster)},
	kmsg.WriteShareGroupState:       {may(brokerkit.OpClusterAction, theCluster)},
	kmsg.DeleteShareGroupState:      {may(brokerkit.OpClusterAction, theCluster)},
	kmsg.ReadShareGroupStateSummary: {may(brokerkit.OpClusterAction, theCluster)},

	kmsg.ShareFetch: {may(brokerkit.OpRead, theGroup), may(brokerkit.OpRead, theTopic)},
	// Its topics are checked only within a session: see TestLosingTheRightToATopicStopsAShareSession.
	kmsg.ShareAcknowledge: {may(brokerkit.OpRead, theGroup)},

	// As in Kafka, any user may use these.
	kmsg.DescribeCluster: {}, kmsg.ApiVersions: {}, kmsg.SASLHandshake: {}, kmsg.SASLAuthenticate: {},
}

// sample fills in a request about topic t and group g, with one element in every list.
func sample(v reflect.Value, name string, id brokerkit.TopicID) {
	texts := map[string]string{
		"Topic": "t", "TopicNames": "t", "ResourceName": "t", "Group": "g", "GroupID": "g", "Groups": "g", "CoordinatorKey": "g", "CoordinatorKeys": "g",
		"GroupIDs": "g", "SubscribedTopicNames": "t", "ClientSoftwareName": "a", "ClientSoftwareVersion": "1", "TransactionalID": "x", "TransactionalIDs": "x",
	}
	switch {
	case name == "TopicID":
		v.Set(reflect.ValueOf([16]byte(id)))
	case name == "StatesFilter" || name == "TypesFilter" || name == "StateFilters" || name == "ProducerIDFilters" || !v.CanSet():
	case v.Kind() == reflect.Struct:
		if d, ok := v.Addr().Interface().(interface{ Default() }); ok {
			d.Default()
		}
		for i := range v.NumField() {
			sample(v.Field(i), v.Type().Field(i).Name, id)
		}
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		sample(v.Index(0), name, id)
	case v.Kind() == reflect.Pointer && texts[name] != "":
		v.Set(reflect.ValueOf(new(texts[name])))
	case v.Kind() == reflect.String:
		v.SetString(texts[name])
	}
}

func sampleRequest(key kmsg.Key, version int16, id brokerkit.TopicID) kmsg.Request {
	req := key.Request()
	if key == kmsg.Metadata && version < 12 {
		id = brokerkit.TopicID{}
	}
	sample(reflect.ValueOf(req).Elem(), "", id)
	req.SetVersion(version)
	if resources := reflect.ValueOf(req).Elem().FieldByName("Resources"); resources.IsValid() {
		resources.Set(reflect.Append(resources, resources.Index(0), resources.Index(0)))
		resources.Index(0).FieldByName("ResourceType").SetInt(int64(kmsg.ConfigResourceTypeTopic))
		resources.Index(1).FieldByName("ResourceType").SetInt(int64(kmsg.ConfigResourceTypeBroker))
		resources.Index(2).FieldByName("ResourceType").SetInt(int64(kmsg.ConfigResourceTypeGroupConfig))
		resources.Index(2).FieldByName("ResourceName").SetString("g")
	}
	switch r := req.(type) {
	case *kmsg.ProduceRequest:
		r.Acks = 1
	case *kmsg.InitProducerIDRequest:
		r.TransactionalID = nil
	case *kmsg.ShareFetchRequest:
		r.GroupID, r.MemberID = new("g"), new("m")
		r.Topics[0].Partitions[0].AcknowledgementBatches = nil
	case *kmsg.ShareAcknowledgeRequest:
		r.GroupID = new("g")
	case *kmsg.DeleteTopicsRequest:
		r.Topics[0].Topic = nil
	}
	return req
}

// sampleRequests adds our own commands to the APIs that carry them.
func sampleRequests(key kmsg.Key, version int16, id brokerkit.TopicID) []kmsg.Request {
	requests := []kmsg.Request{sampleRequest(key, version, id)}
	switch key {
	case kmsg.ListPartitionReassignments:
		req := &kmsg.ListPartitionReassignmentsRequest{Version: version}
		restorewire.Put(&req.UnknownTags, struct{}{})
		query := &kmsg.ListPartitionReassignmentsRequest{Version: version}
		balancewire.Put(&query.UnknownTags, balancewire.Query{})
		requests = append(requests, req, query)
	case kmsg.AlterPartitionAssignments:
		cancel := &kmsg.AlterPartitionAssignmentsRequest{Version: version}
		balancewire.Put(&cancel.UnknownTags, balancewire.Command{Action: balancewire.CancelRebalance})
		requests = append(requests, cancel)
		for _, command := range []restorewire.Command{{Adopt: []controller.TopicRef{{Name: "t"}}}, {Confirm: true}} {
			req := &kmsg.AlterPartitionAssignmentsRequest{Version: version}
			restorewire.Put(&req.UnknownTags, command)
			requests = append(requests, req)
		}
	}
	return requests
}

// hasOwnField reports whether a request has a command of our own, or a response the answer to one.
func hasOwnField(message reflect.Value) bool {
	field := message.Elem().FieldByName("UnknownTags")
	if !field.IsValid() {
		return false
	}
	tags := field.Addr().Interface().(*kmsg.Tags)
	return restorewire.Size(tags) > 0 || balancewire.Field(tags) != nil
}

// refused reports whether a response denies something, or hides what it would list.
func refused(resp kmsg.Response) bool {
	switch r := resp.(type) {
	case *kmsg.ListGroupsResponse:
		return len(r.Groups) == 0
	case *kmsg.ListTransactionsResponse:
		return len(r.TransactionStates) == 0
	case *kmsg.DescribeLogDirsResponse:
		return len(r.Dirs) == 0
	}
	return denies(reflect.ValueOf(resp).Elem(), "")
}

func denies(v reflect.Value, name string) (found bool) {
	switch {
	case name == "ErrorCode":
		return slices.Contains([]*kerr.Error{
			kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed, kerr.TransactionalIDAuthorizationFailed,
		}, kerr.TypedErrorForCode(int16(v.Int())))
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			found = found || denies(v.Field(i), v.Type().Field(i).Name)
		}
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			found = found || denies(v.Index(i), "")
		}
	}
	return found
}

// ask sends one request on a new connection, logged in as a user unless that is empty.
func ask(t *testing.T, b *broker.Broker, user string, req kmsg.Request) (kmsg.Response, error) {
	conn, err := net.Dial("tcp", b.Addr())
	require.NoError(t, err)
	defer conn.Close()
	if user != "" {
		_, err = peer.Login(t.Context(), conn, b.Addr(), nil, saslplain.Auth{User: user, Pass: "any"}.AsMechanism())
		require.NoError(t, err)
	}
	_, err = conn.Write(frame(req, 0))
	require.NoError(t, err)
	var size [4]byte
	if _, err := io.ReadFull(conn, size[:]); err != nil {
		return nil, err
	}
	body, resp := make([]byte, binary.BigEndian.Uint32(size[:])), req.ResponseKind()
	_, err = io.ReadFull(conn, body)
	require.NoError(t, err)
	if body = body[4:]; resp.IsFlexible() && req.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:]
	}
	require.NoError(t, resp.ReadFrom(body))
	return resp, nil
}

var anyPassword = auth.Plain(func(context.Context, auth.Credentials) error { return nil })

func grant(t *testing.T, b *broker.Broker, user string, rules ...brokerkit.ACL) {
	t.Helper()
	rules = slices.Clone(rules)
	for i := range rules {
		rules[i].Principal = "User:" + user
	}
	errs, err := b.Controller().AddACLs(t.Context(), rules)
	require.NoError(t, errors.Join(append(errs, err)...))
}

func TestEveryAPIAsNobodyWithoutRightsAndWithThem(t *testing.T) {
	t.Parallel()
	b := start(t, broker.Config{
		Listen: ":0", Security: broker.Security{Authenticator: anyPassword}, Authorizer: auth.ACLs{},
		Settings: map[string]string{"delete.topic.enable": "false", "offsets.topic.num.partitions": "1", "transaction.state.log.num.partitions": "1"},
	})
	produce(t, b, "t", valued("a")...)
	topic, _ := b.Controller().Metadata().Topic("t")
	member, err := b.Client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"))
	require.NoError(t, err)
	defer member.Close()
	require.NoError(t, member.PollFetches(t.Context()).Err())
	require.NoError(t, takeTransactionalID(t, b, "x"))

	advertised, err := ask(t, b, "", &kmsg.ApiVersionsRequest{})
	require.NoError(t, err)
	for _, api := range advertised.(*kmsg.ApiVersionsResponse).ApiKeys {
		key := kmsg.Key(api.ApiKey)
		needs, listed := rights[key]
		require.True(t, listed, "%s has no row in the table of rights", key.Name())
		grant(t, b, key.Name(), needs...)
		lacking := []string{"stranger"}
		for i := range needs {
			lacking = append(lacking, key.Name()+"-less-"+string(needs[i].Resource.Kind))
			grant(t, b, lacking[i+1], slices.Delete(slices.Clone(needs), i, i+1)...)
		}
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			if key == kmsg.Produce && version < 3 {
				continue
			}
			if key == kmsg.AddPartitionsToTxn && version >= 4 {
				continue // these are for brokers: see TestTheRightsThatDependOnWhatIsAsked
			}
			for _, req := range sampleRequests(key, version, topic.ID) {
				_, err := ask(t, b, "", req)
				require.Equal(t, key == kmsg.ApiVersions || key == kmsg.SASLHandshake, err == nil, "%s v%d is answered before a login", key.Name(), version)
				for _, user := range append(lacking, key.Name()) {
					resp, err := ask(t, b, user, req)
					require.NoError(t, err, "%s v%d", key.Name(), version)
					require.Equal(t, user != key.Name() && len(needs) > 0, refused(resp), "%s v%d as %s: %+v", key.Name(), version, user, resp)
					carriedOut := user == key.Name() && hasOwnField(reflect.ValueOf(req))
					require.Equal(t, carriedOut, hasOwnField(reflect.ValueOf(resp)), "%s v%d as %s: %+v", key.Name(), version, user, resp)
				}
			}
		}
	}
}
