// Package wiring holds what lies between the parts of a broker, for whoever builds one.
//
// A controller.Node and a replica.Manager fit each other as they are. Three things need
// both, and so belong to neither:
//
//   - [Groups] is a coordinator whose journals are the partitions of a replicated topic.
//     It moves with their leadership, and can say which broker has a group.
//   - [Transactions] is the same for transactions. It also has their markers written, on any broker.
//   - [Network] carries the messages of brokers that share a process.
//
// A broker is opened in this order, and closed in the order node, transactions, groups, replicas:
//
//	controller.New ─▶ replica.Open ─▶ NewGroups ─▶ NewTransactions ─▶ Node.Start(ctx, replicas, groups, transactions)
//
// Package broker is built on the same parts. The program in examples/custombroker
// is a whole broker of another kind.
package wiring
