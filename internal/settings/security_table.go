package settings

// securityTable lists those of the program's settings that protect connections. Each that
// begins ssl. or sasl. can be set for one listener, with the prefix listener.name.NAME.
var securityTable = []*Setting{
	{
		BrokerName: "ssl.keystore.location", kind: freeText("a path"),
		Doc: "A PEM, PKCS12 or JKS file with one key and its certificates.",
	},
	{
		BrokerName: "ssl.keystore.password", kind: secret,
		Doc: "The password of that file.",
	},
	{
		BrokerName: "ssl.key.password", kind: secret,
		Doc: "The password of the key in a JKS or PEM file, if it differs.",
	},
	{
		BrokerName: "ssl.keystore.key", kind: secret,
		Doc: "The key as PEM text, in place of a file.",
	},
	{
		BrokerName: "ssl.keystore.certificate.chain", kind: secret,
		Doc: "That key's certificates, as PEM text.",
	},
	{
		BrokerName: "ssl.truststore.location", kind: freeText("a path"),
		Doc: "A PEM, PKCS12 or JKS file of those who may sign clients' and other brokers' certificates.",
	},
	{
		BrokerName: "ssl.truststore.password", kind: secret,
		Doc: "The password of that file.",
	},
	{
		BrokerName: "ssl.truststore.certificates", kind: secret,
		Doc: "Those certificates as PEM text, in place of a file.",
	},
	{
		BrokerName: "ssl.principal.mapping.rules", kind: freeText("a list of DEFAULT and RULE:PATTERN/REPLACEMENT/, which may end in L or U"), Default: "DEFAULT",
		Doc: "How a certificate's subject becomes a user's name.",
	},
	{
		BrokerName: "ssl.endpoint.identification.algorithm", kind: freeText("https, or empty"), Default: "https",
		Doc: "Whether another broker's certificate must be for its host.",
	},
	{
		BrokerName: "ssl.client.auth", kind: freeText("none, requested or required"), Default: "none",
		Doc: "Whether clients show certificates. A SASL_SSL listener heeds it only with its own prefix.",
	},
	{
		BrokerName: "ssl.enabled.protocols", kind: freeText("a list of TLSv1.2 and TLSv1.3"), Default: "TLSv1.2,TLSv1.3",
		Doc: "The versions of TLS.",
	},
	{
		BrokerName: "sasl.enabled.mechanisms", kind: freeText("a list of PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER"),
		Doc: "How clients log in at a SASL listener.",
	},
	{
		BrokerName: "sasl.users.file", kind: freeText("a path"),
		Doc: "A properties file of NAME=PASSWORD. Kafka has no such setting.",
	},
	{
		BrokerName: "sasl.mechanism.inter.broker.protocol", kind: freeText("a mechanism"),
		Doc: "How this broker logs in at the others. The default is the strongest on offer.",
	},
	{
		BrokerName: "sasl.mechanism.controller.protocol", kind: freeText("a mechanism"),
		Doc: "How it logs in at Raft's port, if the controller listener has SASL. The default is the same.",
	},
	{
		BrokerName: "sasl.oauthbearer.jwks.endpoint.url", kind: freeText("an https, http or file URL"),
		Doc: "The key set of the issuer of tokens. OAUTHBEARER needs this and the next two.",
	},
	{
		BrokerName: "sasl.oauthbearer.expected.issuer", kind: freeText("text"),
		Doc: "What a token's iss must be.",
	},
	{
		BrokerName: "sasl.oauthbearer.expected.audience", kind: freeText("a list"),
		Doc: "The values of which a token's aud must have one.",
	},
	{
		BrokerName: "sasl.oauthbearer.sub.claim.name", kind: freeText("a claim's name"), Default: "sub",
		Doc: "The claim that has the user's name.",
	},
	{
		BrokerName: "sasl.oauthbearer.clock.skew.seconds", kind: intFrom(0), Default: "30",
		Doc: "How far the issuer's clock may be ahead of the broker's.",
	},
	{
		BrokerName: "sasl.oauthbearer.jwks.endpoint.refresh.ms", kind: longFrom(1), Default: "3600000",
		Doc: "How long keys from a URL are used before they are fetched again. An unknown key has them fetched at once.",
	},
	{
		BrokerName: "config.providers", kind: freeText("a list of names"),
		Doc: "Further names for Kafka's file, directory and environment providers, each with config.providers.NAME.class.",
	},
	{
		BrokerName: "security.inter.broker.protocol", kind: freeText("a listener's name"),
		Doc: "An older way to say inter.broker.listener.name.",
	},
	{
		BrokerName: "inter.broker.principals", kind: freeText("principals separated by ;"),
		Doc: "Who may act as a broker, at Raft's port too. The default is this broker's own principal. Kafka has no such setting.",
	},
	{
		BrokerName: "authorizer.class.name", kind: freeText("Kafka's StandardAuthorizer or AclAuthorizer, by its full name"),
		Doc: "Turns ACLs on.",
	},
	{
		BrokerName: "super.users", kind: freeText("principals separated by ;"),
		Doc: "Who may do everything, whatever the ACLs say.",
	},
	{
		BrokerName: "allow.everyone.if.no.acl.found", kind: boolean, Default: "false",
		Doc: "Whether a resource with no ACL is open to all.",
	},
	{
		BrokerName: "store.ssl.keystore.location", kind: freeText("a path"),
		Doc: "The key and certificates to show ZooKeeper or etcd. It and the next take passwords as above, after store.",
	},
	{
		BrokerName: "store.ssl.truststore.location", kind: freeText("a path"),
		Doc: "Those who may sign the store's certificate. This or the key store turns TLS on.",
	},
	{
		BrokerName: "store.username", kind: freeText("a name"),
		Doc: "The user at ZooKeeper or etcd.",
	},
	{
		BrokerName: "store.password", kind: secret,
		Doc: "That user's password.",
	},
}

// secret is the kind of a password or a key. It accepts any text, since an error would quote it.
var secret = kind{String, "any text", func(text string) (value, bool) { return value{text: text}, true }}
