package settings

import "strings"

// A safeguard is a setting of Kafka's that we lack, and without which the broker would be
// less secure or less durable than its operator believes.
type safeguard struct {
	// names are separated by spaces. One that ends in a dot stands for all that begin so.
	names string
	// harmless is a value that turns the protection off, so that it can be ignored as an empty one can.
	harmless string
	// risk completes "without it, ...".
	risk string
}

const (
	unprotected      = "connections would not be protected as it asks"
	unprotectedStore = "the cluster's metadata would not be protected as it asks (the store.* settings do that)"
)

// safeguards are searched in order.
var safeguards = []safeguard{
	{"sasl.oauthbearer.allow.unverified.audience sasl.oauthbearer.allow.unverified.issuer", "false", "a token's audience and issuer would be checked all the same"},
	{"ssl. sasl. security.providers", "", unprotected},
	{"principal.builder.class", "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder", "clients would get other principals"},
	{"connections.max.reauth.ms", "0", "a client would stay logged in for ever"},
	{"zookeeper.set.acl zookeeper.ssl.client.enable", "false", unprotectedStore},
	{"zookeeper.ssl.", "", unprotectedStore},
	{"store.ssl. store.sasl.", "", unprotected},
	{"create.topic.policy.class.name alter.config.policy.class.name", "", "requests that the policy forbids would succeed"},
	{"max.connections.per.ip max.connections.per.ip.overrides max.connection.creation.rate", "2147483647", "one listener would have no limit of its own (the setting without the prefix covers them all)"},
	{"remote.log.storage.system.enable", "false", "no record would be copied to remote storage, or read from it"},
	{"log.cleaner.enable", "true", "compaction would remove records"},
}

// unsupportedNames lists the other settings that Kafka 2 to 4 have and we do not, in the form of
// [safeguard.names]. It tells them apart from misspellings.
const unsupportedNames = `
	add.partitions.to.txn. alter.log.dirs. background.threads
	broker.heartbeat.interval.ms broker.id.generation.enable client.quota.callback.class config.providers.
	connection.failed.authentication.delay.ms control.plane.listener.name controlled.shutdown. controller.performance.
	controller.quorum. controller.quota. controller.socket.timeout.ms cordoned.log.dirs delegation.token.
	delete.records.purgatory.purge.interval.requests early.start.listeners
	fetch.purgatory.purge.interval.requests follower.fetch.last.tiered.offset.enable group.coordinator.
	group.consumer.assignor.offload.enable group.consumer.regex.refresh.interval.ms group.share.assignor.offload.enable
	group.share.assignors group.share.dlq.manager.class.name group.share.enable group.share.initialize.retry.interval.ms
	group.share.max.groups group.share.persister.class.name
	group.streams. initial.broker.registration.timeout.ms inter.broker.protocol.version
	internal.metadata. kafka.metrics. leader.imbalance.per.broker.percentage log.cleaner.io.
	log.dir.failure.timeout.ms log.flush.offset.checkpoint.interval.ms log.flush.scheduler.interval.ms
	log.flush.start.offset.checkpoint.interval.ms log.initial.task.delay.ms log.message.downconversion.enable
	log.message.format.version log.message.timestamp.difference.max.ms log.roll.jitter.hours
	max.request.partition.size.limit metadata.log. metadata.max. metric.reporters metrics. num.io.threads
	num.network.threads num.recovery.threads.per.data.dir num.replica.alter.log.dirs.threads num.replica.fetchers
	offsets.commit.required.acks offsets.load.buffer.size offsets.topic.compression.codec password.encoder.
	producer.id.expiration.check.interval.ms producer.purgatory.purge.interval.requests queued.max.requests quota. remote.fetch.
	remote.list. remote.log. replica.fetch.backoff.ms replica.fetch.min.bytes replica.socket.
	replication.quota. request.timeout.ms reserved.broker.max.id server.max.startup.time.ms
	share.coordinator.append. share.coordinator.cached.buffer.max.bytes share.coordinator.load.buffer.size
	share.coordinator.cold.partition.snapshot.interval.ms share.coordinator.snapshot.update.records.per.snapshot
	share.coordinator.state.topic.compression.codec share.coordinator.threads share.fetch. socket.connection.
	socket.listen.backlog.size socket.receive.buffer.bytes socket.send.buffer.bytes telemetry.max.bytes
	transaction.abort.timed.out.transaction.cleanup.interval.ms transaction.partition.verification.enable
	transaction.remove.expired.transaction.cleanup.interval.ms transaction.state.log.load.buffer.size transaction.two.phase.commit.enable
	unclean.leader.election.interval.ms unstable. zookeeper.clientCnxnSocket
	zookeeper.connection.timeout.ms zookeeper.max.in.flight.requests zookeeper.metadata.migration.enable zookeeper.sync.time.ms`

// matchesAny reports whether name is in names, which has the form of [safeguard.names].
func matchesAny(names, name string) bool {
	for listed := range strings.FieldsSeq(names) {
		if name == listed || strings.HasSuffix(listed, ".") && strings.HasPrefix(name, listed) {
			return true
		}
	}
	return false
}

// findSafeguard returns the safeguard that name is, if any. The name may have the prefix
// listener.name.NAME, and a SASL mechanism after that.
func findSafeguard(name string) (safeguard, bool) {
	rest, prefixed := strings.CutPrefix(name, "listener.name.")
	for {
		for _, g := range safeguards {
			if matchesAny(g.names, rest) {
				return g, true
			}
		}
		var more bool
		_, rest, more = strings.Cut(rest, ".")
		if !prefixed || !more {
			return safeguard{}, false
		}
	}
}
