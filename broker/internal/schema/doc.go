// Package schema describes the structure of Kafka's requests, for two jobs that kmsg does not do.
//
// A [Layout] says how a request lies on the wire. With it the server estimates what a request
// will take in memory before it decodes it, since a few bytes can decode to many times their size.
//
// A [Shape] says where a decoded request lists its items: the partitions, topics or groups that
// can each have an error of their own. With it some items can be refused and the rest served,
// which is how authorization and injected faults work. kmsg has no interface for this, but it
// names its fields alike everywhere, so this goes by reflection.
//
// The layout and the shape of each API are in its descriptor, in package server.
package schema
