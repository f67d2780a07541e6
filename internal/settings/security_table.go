package settings

// securityTable lists those of the program's settings that protect connections. Each that
// begins ssl. or sasl. can be set for one listener, with the prefix listener.name.NAME.
var securityTable = []*Setting{
	{
		BrokerName: "ssl.keystore.location", kind: bare("a path"),
		Doc: "A PEM file with the key, not encrypted, and the certificate chain. Java's key stores are refused.",
	},
	{
		BrokerName: "ssl.truststore.location", kind: bare("a path"),
		Doc: "A PEM file of those who may sign clients' and other brokers' certificates.",
	},
	{
		BrokerName: "ssl.client.auth", kind: bare("none, requested or required"), Default: "none",
		Doc: "Whether clients show certificates. A SASL_SSL listener heeds it only with its own prefix.",
	},
	{
		BrokerName: "ssl.enabled.protocols", kind: bare("a list of TLSv1.2 and TLSv1.3"), Default: "TLSv1.2,TLSv1.3",
		Doc: "The versions of TLS.",
	},
	{
		BrokerName: "sasl.enabled.mechanisms", kind: bare("a list of PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512"),
		Doc: "How clients log in at a SASL listener.",
	},
	{
		BrokerName: "sasl.users.file", kind: bare("a path"),
		Doc: "A properties file of NAME=PASSWORD. Kafka has no such setting.",
	},
	{
		BrokerName: "sasl.mechanism.inter.broker.protocol", kind: bare("a mechanism"),
		Doc: "How this broker logs in at the others. The default is the strongest on offer.",
	},
	{
		BrokerName: "security.inter.broker.protocol", kind: bare("a listener's name"),
		Doc: "An older way to say inter.broker.listener.name.",
	},
	{
		BrokerName: "inter.broker.principals", kind: bare("principals separated by ;"),
		Doc: "Who may act as a broker. The default is this broker's own principal. Kafka has no such setting.",
	},
	{
		BrokerName: "authorizer.class.name", kind: bare("Kafka's StandardAuthorizer or AclAuthorizer, by its full name"),
		Doc: "Turns ACLs on.",
	},
	{
		BrokerName: "super.users", kind: bare("principals separated by ;"),
		Doc: "Who may do everything, whatever the ACLs say.",
	},
	{
		BrokerName: "allow.everyone.if.no.acl.found", kind: boolean, Default: "false",
		Doc: "Whether a resource with no ACL is open to all.",
	},
	{
		BrokerName: "store.ssl.keystore.location", kind: bare("a path"),
		Doc: "A PEM file with the key and certificates to show ZooKeeper or etcd.",
	},
	{
		BrokerName: "store.ssl.truststore.location", kind: bare("a path"),
		Doc: "A PEM file of those who may sign the store's certificate. This or the key store turns TLS on.",
	},
	{
		BrokerName: "store.username", kind: bare("a name"),
		Doc: "The user at ZooKeeper or etcd.",
	},
	{
		BrokerName: "store.password", kind: secret,
		Doc: "That user's password.",
	},
}

// secret refuses nothing, since an error would quote it.
var secret = kind{String, "any text", func(text string) (value, bool) { return value{text: text}, true }}
