package brokerkit

import "strings"

// ACL is one of Kafka's access rules: it allows or denies a principal an operation on
// some resources, from a host.
type ACL struct {
	// Principal is TYPE:NAME, such as User:alice. User:* is every user.
	Principal string
	// Host is an IP address, a subnet such as 10.0.0.0/8, or * for all.
	Host      string
	Operation Operation
	Deny      bool
	// Resource may have the name *, which matches every resource of its kind.
	Resource Resource
	// Prefixed makes the rule cover every name that begins with the resource's.
	Prefixed bool
}

// Covers reports whether the rule concerns a resource.
func (a ACL) Covers(r Resource) bool {
	if a.Prefixed {
		return a.Resource.Kind == r.Kind && strings.HasPrefix(r.Name, a.Resource.Name)
	}
	return a.Resource.Kind == r.Kind && (a.Resource.Name == r.Name || a.Resource.Name == "*")
}

// Resource is something that access is granted to.
type Resource struct {
	Kind ResourceKind
	Name string
}

// ResourceKind is a kind of [Resource], named as Kafka's tools name it.
type ResourceKind string

// The kinds of resource that a broker asks about. Rules may name Kafka's others too.
const (
	ResourceTopic ResourceKind = "Topic"
	ResourceGroup ResourceKind = "Group"
	// ResourceTransactionalID is the name under which a producer makes transactions.
	ResourceTransactionalID ResourceKind = "TransactionalId"
	// ResourceCluster has the one name [ClusterName].
	ResourceCluster ResourceKind = "Cluster"
)

// ClusterName is the name of the cluster as a resource.
const ClusterName = "kafka-cluster"

// Operation is something done to a [Resource], named as Kafka's tools name it.
type Operation string

// The operations that a broker asks about. Rules may name Kafka's others too.
const (
	OpRead            Operation = "Read"
	OpWrite           Operation = "Write"
	OpCreate          Operation = "Create"
	OpDelete          Operation = "Delete"
	OpAlter           Operation = "Alter"
	OpDescribe        Operation = "Describe"
	OpClusterAction   Operation = "ClusterAction"
	OpDescribeConfigs Operation = "DescribeConfigs"
	OpAlterConfigs    Operation = "AlterConfigs"
	OpIdempotentWrite Operation = "IdempotentWrite"
	// OpAll, in a rule, stands for every operation.
	OpAll Operation = "All"
)
