package controllercore

import (
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/formats"
)

// seedState has one of every kind of key: a dead broker, a move, an offline
// partition, the removals of a deleted topic, settings, a rule and producer ids.
const seedState = `/brokers/ids/1 {"version":4,"addr":"b1:9092","broker_epoch":1,"directory_id":"d1"}
/brokers/ids/2 {"version":4,"addr":"b2:9092","rack":"r","broker_epoch":3,"directory_id":"d2"}
/state/brokers/1 {"version":1,"addr":"b1:9092","broker_epoch":1,"directory_id":"d1"}
/state/brokers/2 {"version":1,"addr":"b2:9092","broker_epoch":2,"directory_id":"d2","shutting_down":true}
/state/brokers/3 {"version":1,"addr":"b3:9092","broker_epoch":1,"directory_id":"d3","dead":true}
/state/topics/t {"version":1,"topic_id":"AAAAAAAAAAAAAAAAAAAAAQ","partitions":2,"config":{"retention.ms":"5"}}
/brokers/topics/t/partitions/0/state {"version":1,"leader":1,"leader_epoch":2,"isr":[1,2],"topic_id":"AAAAAAAAAAAAAAAAAAAAAQ","partition_epoch":4,"replicas":[3,1,2],"removing_replicas":[2],"original_replicas":[1,2]}
/brokers/topics/t/partitions/1/state {"version":1,"leader":-1,"leader_epoch":1,"isr":[3],"topic_id":"AAAAAAAAAAAAAAAAAAAAAQ","replicas":[3,2],"removed_replicas":[1],"suspect":[3],"lost":[3],"failed":[2]}
/state/removals/AAAAAAAAAAAAAAAAAAAAAg.3 {"version":1,"topic":"old","topic_id":"AAAAAAAAAAAAAAAAAAAAAg","broker":3,"partitions":[0,2]}
/state/format 1
/cluster/id {"version":"1","id":"c"}
/controller {"version":1,"brokerid":1,"timestamp":"5"}
/controller_epoch 7
/brokers/formats/1 {"version":1,"min":1,"max":2}
/state/settings/<default> {"version":1,"config":{"log.retention.ms":"7"}}
/state/producer_id_block {"version":1,"broker":1,"block_start":"0","block_end":"999"}
`

// seedHistory adds to seedState what a store keeps of its versions, of eligible replicas and of disks.
const seedHistory = `/state/version {"epoch":7,"sequence":9,"term":5,"time":1000,"max_epoch":4,"next_producer_id":1000,"format":2}
/state/terms {"version":1,"since":3,"ended":[{"epoch":6,"sequence":2,"term":4,"time":900,"max_epoch":3,"format":1}]}
/state/elr_terms 3 7
/brokers/ids/1 {"version":4,"addr":"b1:9092","broker_epoch":5,"directory_id":"d1","disk_full":true,"min_isr":2,"found_epoch":1,"clean_epoch":1,"recorded_epoch":5}
/state/brokers/1 {"version":1,"addr":"b1:9092","broker_epoch":4,"directory_id":"d1","disk_full":true,"min_isr":2,"recorded_epoch":4}
/state/topics/t {"version":1,"topic_id":"AAAAAAAAAAAAAAAAAAAAAQ","partitions":4}
/brokers/topics/t/partitions/2/state {"version":1,"leader":2,"leader_epoch":4,"isr":[2],"topic_id":"AAAAAAAAAAAAAAAAAAAAAQ","replicas":[1,2,3],"elr":[1],"unverified":[2],"uncompared":[1],"provisional_epoch":4,"refused":[3],"unclean_epoch":2,"unverified_epoch":4}
/brokers/topics/t/partitions/3/state {"version":1,"leader":-1,"leader_epoch":4,"isr":[],"topic_id":"AAAAAAAAAAAAAAAAAAAAAQ","replicas":[1,2],"distrusted":true}
/state/removals/AAAAAAAAAAAAAAAAAAAAAg.1 {"version":1,"topic":"old","topic_id":"AAAAAAAAAAAAAAAAAAAAAg","broker":1,"partitions":[1],"held":true}
`

var seedRestores = []string{
	"",
	RestoredKey + " garbled\n",
	RestoredKey + " " + string(EncodeRecovered()) + "\n",
	RestoredKey + ` {"version":1,"reason":"restore","from":1000,"handled":3000}` + "\n",
	RestoredKey + ` {"version":1,"reason":"restore","seen":{"epoch":9,"term":6,"time":9223372036854775807,"max_epoch":2147483647,"next_producer_id":9223372036854775807}}` + "\n",
}

var seedRule = brokerkit.ACL{Principal: "User:a", Host: "*", Operation: "read", Resource: brokerkit.Resource{Kind: "topic", Name: "t"}}

var seedRequests = []string{
	`/brokers/topics/u {"version":1,"partitions":{"0":[1,2]}}` + "\n" + `/config/topics/u {"version":1,"config":{"cleanup.policy":"compact"}}`,
	`/brokers/topics/t {"version":3,"partitions":{"0":[1,2],"1":[3,2],"2":[2,1]}}`,
	`/config/topics/t {"version":1,"config":{"unclean.leader.election.enable":"true"}}`,
	`/config/brokers/2 {"version":1,"config":{"log.retention.ms":"9"}}`,
	`/admin/reassign_partitions {"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[2,1]}]}`,
	`/admin/preferred_replica_election {"version":1,"partitions":[{"topic":"t","partition":0}]}`,
	`/admin/delete_topics/t `,
	`/brokers/ids/3 {"version":4,"addr":"b3:9092","broker_epoch":2,"directory_id":"new"}`,
}

// parseKeys reads lines of a key, a space and a value.
func parseKeys(text string) store {
	keys := store{}
	for line := range strings.SplitSeq(text, "\n") {
		if key, value, _ := strings.Cut(line, " "); strings.HasPrefix(key, "/") && path.Clean(key) == key {
			keys[key] = []byte(value)
		}
	}
	return keys
}

// A state is refused by the name of a key, or loads into one that keeps the invariants,
// survives requests and a failover, and loses no topic that nobody asked to delete.
func FuzzStoredKeys(f *testing.F) {
	rule := aclKey(seedRule) + " " + string(encodeACL(seedRule)) + "\n"
	for _, request := range seedRequests {
		f.Add(seedState+rule, request)
		f.Add(seedState+request, "")
		for _, restore := range seedRestores {
			f.Add(seedState+seedHistory+restore, request)
			f.Add(seedState+seedHistory+restore+request, "")
		}
	}
	f.Add(`/state/brokers/1 {"version":1,"broker_epoch":9223372036854775807}`, "")
	f.Fuzz(func(t *testing.T, state, requests string) {
		r := &rig{t: t, now: time.Unix(1e9, 0), store: parseKeys(state), quick: true}
		if r.cfg.Logger = slog.New(slog.DiscardHandler); len(LoadedKeys(r.store)) > 64 {
			t.Skip("too slow")
		}
		checkJoining(t, r.store)
		if _, err := Load(Config{ID: 1}, r.now, r.store.loadable()); err != nil {
			require.True(t, slices.ContainsFunc(sortedKeys(r.store), func(key string) bool { return strings.Contains(err.Error(), key) }), err)
			return
		}
		before, asked := maps.Clone(r.store), parseKeys(requests)
		maps.DeleteFunc(asked, func(key string, _ []byte) bool { return !slices.Contains(WatchedDirs(), path.Dir(key)) })

		r.failOver(1)
		maps.Copy(r.store, asked)
		r.notice(sortedKeys(asked)...)
		r.pass(sessionTimeout)
		r.requireLoadable()
		r.failOver(2)

		for key := range before {
			deletion := DeleteDir + "/" + path.Base(key)
			if path.Dir(key) == topicStateDir && before[deletion] == nil && asked[deletion] == nil {
				require.Contains(t, r.topics, path.Base(key))
			}
		}
	})
}

// checkJoining reads the keys that come before a load: those of a registration, a term and a raise.
func checkJoining(t *testing.T, keys store) {
	if format, err := DecodeFormat(keys[FormatKey], formats.Supported()); err == nil {
		require.True(t, formats.Supported().Has(format))
	}
	if id, err := DecodeClusterID(keys[ClusterIDKey]); err == nil {
		again, err := DecodeClusterID(EncodeClusterID(id))
		require.NoError(t, err)
		require.Equal(t, id, again)
	}
	if id, err := DecodeController(keys[ControllerKey]); err == nil {
		require.GreaterOrEqual(t, id, brokerkit.BrokerID(0))
	}
	epoch := NextControllerEpoch(keys[ControllerEpochKey], keys[TermKey])
	require.Positive(t, epoch)
	since, terms := ExtendELRTerms(keys[ELRTermsKey], epoch)
	next, _ := ExtendELRTerms(terms, epoch+1)
	require.Equal(t, since, next)
	require.Positive(t, NextBrokerEpoch(keys[BrokerEpochKey(1)], keys[BrokerRecordKey(1)]))
	for _, b := range FormatSupport(keys) {
		require.False(t, b.Formats.Max > 0 && keys[BrokerFormatsKey(b.ID)] == nil)
	}
}

func TestRecordsThatContradictThemselvesAreRefused(t *testing.T) {
	const graveOfOld = "/state/removals/AAAAAAAAAAAAAAAAAAAAAg.3"
	for _, spoiled := range []string{
		`/state/brokers/<default> {"version":1,"broker_epoch":1}`,
		`/state/topics/u {"version":1,"topic_id":"AAAAAAAAAAAAAAAAAAAAAQ","partitions":1}`,
		`/state/topics/u {"version":1,"partitions":1}`,
		`/state/producer_id_block {"version":1,"block_end":"-5"}`,
		`/state/producer_id_block {"version":1,"block_end":"9223372036854775807"}`,
		graveOfOld + ` {"version":1,"topic":"old","topic_id":"AAAAAAAAAAAAAAAAAAAAAg","broker":2,"partitions":[0]}`,
		graveOfOld + ` {"version":1,"topic":"../x","topic_id":"AAAAAAAAAAAAAAAAAAAAAg","broker":3,"partitions":[0]}`,
		graveOfOld + ` {"version":1,"topic":"old","topic_id":"AAAAAAAAAAAAAAAAAAAAAg","broker":3,"partitions":[2,0]}`,
	} {
		_, err := Load(Config{ID: 1}, time.Time{}, parseKeys(seedState+spoiled).loadable())
		require.ErrorContains(t, err, strings.Fields(spoiled)[0], spoiled)
	}
}

func TestAPartitionThatContradictsItselfStaysOffline(t *testing.T) {
	for _, fields := range []string{
		`"leader":1,"isr":[1],"replicas":[1],"suspect":[1]`,
		`"leader":1,"isr":[1,1],"replicas":[1]`,
		`"leader":-1,"isr":[-1,1],"replicas":[-1,1]`,
		`"leader":1,"isr":[1],"replicas":[1],"lost":[2]`,
	} {
		spoiled := partitionKey("t", 0) + ` {"version":1,"topic_id":"AAAAAAAAAAAAAAAAAAAAAQ",` + fields + "}"
		c, err := Load(Config{ID: 1}, time.Time{}, parseKeys(seedState+spoiled).loadable())
		require.NoError(t, err)
		require.True(t, c.topics["t"].partitions[0].damaged, fields)
	}
}
