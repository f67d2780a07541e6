// Package log is a durable, append-only log in Kafka's file format.
//
// [Open] a directory, [Log.Append] records, and read them back with [Log.Records]
// or [Log.Follow]. With zero [Options], an append that has returned is on disk,
// appends that wait together share one write and one sync, and nothing is ever deleted. A crash
// repairs itself at the next Open.
//
// Each record has an offset, which counts up from zero. The log is a run of
// segment files, each named by its first offset, and only the last one grows:
//
//	start                                    synced      end
//	  |                                         |         |
//	[ 0000.log      ][ 4096.log      ][ 8192.log :        ]
//	     sealed           sealed            active
//
// Old records leave by retention, which drops whole segments, by compaction,
// which keeps the latest record of each key, or by [Log.DeleteBefore].
//
// [Log.Get] and [Log.Backward] read by offset. With [Options.IndexKeys], [Log.Last] and
// [Log.ByKey] read by key, and [Log.AppendIf] can append only if a key has not changed.
//
// As an outbox, the log keeps each reader's place in a [Bookmark], which holds
// unread records back from cleanup. [Options.MaxBytes] refuses appends rather than
// lose those, and [Log.Backup] copies the log while it is written.
//
// A broker uses a second set of methods. It appends batches that are already
// encoded ([Log.AppendAsLeader], [Log.AppendAsFollower]) without waiting for the
// disk, and reads them as file regions to be sent with sendfile ([Log.Read]). It
// opens its many logs through one [Pool].
package log
