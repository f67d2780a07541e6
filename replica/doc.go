// Package replica keeps copies of partitions in step across brokers.
//
// A [Manager] holds one broker's replicas in one data directory. It decides
// nothing about who leads: a controller tells it, through [Manager.Apply], and it
// works out what to lead and what to follow.
//
// Producers append to a partition's leader. Followers fetch from it and say how
// much of their logs is safe: by default, how much is synced. The high watermark is the
// least of those ends over the in-sync replicas (the ISR), the leader included, and over
// any follower that is about to join them. It stands still while the ISR is smaller than
// min.insync.replicas. Records below it are committed: they are all that consumers see,
// and they survive any clean election.
//
//	start           high watermark      safe end    end
//	  |---- committed ----|---- on the ----|-- being --|
//	                         leader's disk    synced
//
// The leader asks the controller to drop a follower that lags from the ISR, and to take back one
// that has caught up. After a change of leader, followers truncate their logs to the last leader
// epoch that they share with it.
//
// The package opens no connection and knows nothing of Kafka's protocol. It sends opaque messages
// through a [Transport], which delivers them to [Manager.Handle].
//
// In the source, manager*.go applies the controller's updates, partition*.go serves producers and
// consumers and repairs damage, and leader_*.go and follower_*.go are the two ends of a fetch. The
// rules are in internal/replicacore, which does no I/O; this package supplies the locks,
// goroutines, timers and disk. Begin at follower_fetcher.go.
package replica
