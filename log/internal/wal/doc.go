// Package wal is the files of a pool's write-ahead log. It knows how to write and read them, and
// nothing of when: log/wal.go explains that.
//
// The directory holds:
//
//	0.wal, 1.wal    the frames. One file is written while the other is checkpointed and then reused.
//	acknowledged    each attached log's durable offset, for readers in other processes
//	.lock           held for as long as a writer uses the files
//
// Each of the two files is a header in a block of its own, and then frames. A frame is what one sync
// made durable. It fills whole blocks, so that no write touches a block that was acknowledged.
// Integers are big-endian, and checksums are CRC-32C.
//
//	frame    | header | table | bytes of each entry | zeros | table | header |
//	header   | salt 8 | position 8 | length 4 | entries 4 | table's checksum 4 | checksum 4 |
//	table    a row for each entry
//	row      | owner 8 | segment's base 8 | next offset 8 | position 4 | length 4 | bytes' checksum 4 |
//
// The header and the table are stored twice, so that damage to a frame costs only the entry that it
// hits, and the reader can still say whose that was.
//
// The salt is drawn at random each time that a file is reused. So a frame from an earlier use is
// never taken for a current one, and neither is a record whose value imitates a frame.
//
// A frame is written only after the one before it has been synced. So only a file's last frame can be
// torn, and anything wrong with an earlier one is damage.
package wal
