// Package wiring holds what lies between the parts of a broker, for whoever builds one.
//
// Three calls give a broker everything but a protocol for its clients:
//
//   - [Listen] opens a [Link] to the other brokers, over TCP and mutual TLS. [Network] has links for
//     brokers that share a process.
//   - [Open] opens the [Parts] in order, and [Parts.Shutdown] closes them.
//   - [Advise] says what a client should do about any of their errors.
//
// A controller.Node and a replica.Manager fit each other as they are. The other parts need both, and so
// belong to neither:
//
//   - [Groups] is a coordinator whose journals are the partitions of a replicated topic.
//     It moves with their leadership, and can say which broker has a group.
//   - [Transactions] is the same for transactions. It also has their markers written, on any broker.
//   - [Shares] is the same for the state of share groups, and delivers their records.
//
// Package broker is built on the same parts. The program in examples/custombroker
// is a whole broker of another kind.
package wiring
