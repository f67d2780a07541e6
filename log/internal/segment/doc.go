// Package segment knows the files of a log's segments: their names, their formats, and how to read
// them when they may be damaged. It takes none of a log's locks and decides no policy.
//
// A segment is a .log file of record batches, named by its base offset. Its side files can all be
// rebuilt from it: Kafka's two sparse indexes (.index and .timeindex, see [Index]), and a [Summary]
// of our own that has their checksums. An offset counts records, and a position counts bytes.
//
//   - [Dir] and [Listing] name, list, write and remove the files.
//   - [Meta] is what is kept of a segment in memory. It is built a batch at a time.
//   - [Scanner] walks the batches and checks them. After damage it can find the next valid batch;
//     what lies between is a [Hole].
//   - [UnreadablePages] makes a bad sector look like any other damage.
//   - [EncodeFrame] is the format of the small files that are ours and not Kafka's.
package segment
