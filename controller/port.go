package controller

// A PortStore is a [Store] that is reached through ports of the brokers' own, as Raft's is. Whoever
// is let in there controls the cluster, so a broker refuses one that is weaker than its listeners.
// A store that wraps another should pass the method on.
type PortStore interface {
	Store
	PortSecurity() PortSecurity
}

// PortSecurity says what protects the ports of a [PortStore].
type PortSecurity struct {
	// Encrypted is set with TLS, and Authenticated if peers prove who they are.
	Encrypted, Authenticated bool
	// AnyCertificate is set if every certificate from some authority is let in, whoever holds it.
	AnyCertificate bool
	// TrustedNetwork is set if the user has said that only brokers can reach the ports.
	TrustedNetwork bool
}
