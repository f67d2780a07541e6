// Package controller decides where a cluster's partitions live and who leads them.
//
// Brokers are peers, and each runs one [Node]. A node registers its broker in a
// shared [Store] and campaigns through an [Elector]. The winner is the controller
// for a term: it watches brokers come and go, places and moves replicas, and
// elects leaders. It stores each decision first, on condition that no later term
// has begun, and then publishes it on the metadata stream, which every node polls. A node
// hands each step of the stream to its broker's [Replicas], and then shows it in
// [Node.Metadata].
//
// Administrative calls, such as [Node.CreateTopics], work on any node. They find
// the controller, try again through a failover without taking effect twice, and
// return once the calling node's metadata shows the result. Their own error means
// that the context ended or the node stopped, and that the change may have been made;
// the controller's refusals come item by item.
//
// A cluster is upgraded one broker at a time, and can go back until [RaiseFormat].
//
// The stores are in the packages local, raft, zookeeper and etcd. Package controllertest
// checks a Store or an Elector of your own.
package controller
