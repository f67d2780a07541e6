package principal

// MayBeBroker reports whether a login by the SASL mechanism may be taken for a broker's, when
// brokers log in by brokersOwn. An OAUTHBEARER login may not, unless brokers use that too: a
// token's issuer chooses the name in it, and could give anyone the brokers' name.
func MayBeBroker(mechanism, brokersOwn string) bool {
	return mechanism != "OAUTHBEARER" || mechanism == brokersOwn
}
