package principal

// MayBeBroker reports whether a login by one SASL mechanism can be a broker's, where brokers log in
// by another. The names in tokens are chosen by their issuer, who may give anyone the brokers' own.
func MayBeBroker(mechanism, brokersOwn string) bool {
	return mechanism != "OAUTHBEARER" || mechanism == brokersOwn
}
