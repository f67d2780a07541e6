// Package keyindex has the parts of a log's key index, and their files. It takes none of a log's
// locks and decides no policy.
//
// The index has an [Entry] for each record that has a key. New entries gather in a [Memtable], which
// is written out as a [Run]: a file sorted by hash and offset that never changes. [Merge] joins runs,
// and a [Manifest] lists them. An entry says only where to look. The record there may be gone, or
// have another key with the same hash.
package keyindex
