// Package datadir is a broker's data directory: whose it is, which logs it holds, and whether its
// disk has room. It knows nothing of leaders and followers.
//
//	meta.properties        the broker, the cluster and the format (identity.go)
//	replicas               the catalog: each log's topic id and high watermark (catalog.go)
//	broker.epoch           the last registration, and whether it ended cleanly (brokerepoch.go)
//	store.version          the newest state of the cluster's store that was seen (storeversion.go)
//	reserve/               room that is kept back for when the disk is full (space.go)
//	TOPIC-N/               a log, with its topic's id in partition.metadata (logs.go)
//
// Its main duty is that a log which has been lost never passes for a new, empty one, since the
// controller could elect that and lose committed records. So a log is made durable, then listed in
// the catalog, and only then used. A listed log that is absent is [ErrLogMissing]. Files that
// belong to another topic, or that are too damaged to use, are renamed and never deleted.
//
// No other file repeats all that meta.properties and the catalog say, so one damaged byte in either
// is corrected from its checksum. partition.metadata has no checksum, and is checked against the
// catalog.
package datadir
