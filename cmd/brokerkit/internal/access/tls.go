package access

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"os"
	"strings"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

var (
	clientAuths = map[string]tls.ClientAuthType{
		"none": tls.NoClientCert, "requested": tls.VerifyClientCertIfGiven, "required": tls.RequireAndVerifyClientCert,
	}
	tlsVersions = map[string]uint16{"TLSV1.2": tls.VersionTLS12, "TLSV1.3": tls.VersionTLS13}
)

// secureTransport gives a listener the TLS that its protocol asks for. Settings that it
// does not need are taken all the same.
func (s settings) secureTransport(l *listener) error {
	values := map[string][2]string{}
	for _, name := range []string{
		"ssl.keystore.location", "ssl.truststore.location", "ssl.client.auth", "ssl.enabled.protocols",
		// A file that is not plain PEM is refused below, and names are always checked.
		"ssl.keystore.type", "ssl.truststore.type", "ssl.keystore.password", "ssl.truststore.password", "ssl.key.password",
		"ssl.endpoint.identification.algorithm", "ssl.protocol",
	} {
		key, value := s.of(l, name)
		values[name] = [2]string{key, value}
	}
	if !strings.HasSuffix(l.protocol, "SSL") {
		return nil
	}
	keystore, truststore, asked := values["ssl.keystore.location"], values["ssl.truststore.location"], values["ssl.client.auth"]
	if keystore[1] == "" {
		return s.errorf(keystore[0], "must be set, since listener %s uses TLS", l.name)
	}
	config, err := s.loadTLS(keystore[0], truststore[0])
	if err == nil {
		err = s.limitVersions(config, values["ssl.enabled.protocols"][0])
	}
	if err != nil {
		return err
	}
	l.clientTLS, l.security.TLS = config, config.Clone()
	mode, known := clientAuths[strings.ToLower(cmp.Or(asked[1], "none"))]
	switch {
	case !known:
		return s.errorf(asked[0], "must be none, requested or required")
	case l.protocol == "SASL_SSL" && asked[0] == "ssl.client.auth":
		return nil // As in Kafka, only its own prefix makes such a listener ask for certificates.
	case mode != tls.NoClientCert && truststore[1] == "":
		return s.errorf(asked[0], "needs %s, to say who may sign clients' certificates", truststore[0])
	case mode == tls.RequireAndVerifyClientCert:
		l.subject = "User:" + config.Certificates[0].Leaf.Subject.String()
	}
	l.security.TLS.ClientAuth, l.security.TLS.ClientCAs = mode, config.RootCAs
	return nil
}

// loadTLS reads the files that two settings name. Either may be unset.
func (s settings) loadTLS(keystore, truststore string) (*tls.Config, error) {
	const convert = "a Java key store must be converted, as with openssl pkcs12 -nodes"
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	keyPath, err := cli.ExpandPath(s.get(keystore))
	if err != nil {
		return nil, s.errorf(keystore, "is unusable: %w", err)
	}
	trustPath, err := cli.ExpandPath(s.get(truststore))
	if err != nil {
		return nil, s.errorf(truststore, "is unusable: %w", err)
	}
	if keyPath != "" {
		pair, err := tls.LoadX509KeyPair(keyPath, keyPath)
		if err != nil {
			return nil, s.errorf(keystore, "must name a PEM file with an unencrypted key and its certificates (%s): %w", convert, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if trustPath != "" {
		text, err := os.ReadFile(trustPath)
		if err != nil {
			return nil, s.errorf(truststore, "must name a PEM file of certificates: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(text) {
			return nil, s.errorf(truststore, "must name a PEM file of certificates (%s)", convert)
		}
	}
	return config, nil
}

func (s settings) limitVersions(config *tls.Config, setting string) error {
	if s.get(setting) == "" {
		return nil
	}
	config.MinVersion = 0
	for _, name := range split(strings.ToUpper(s.get(setting)), ",") {
		if version := tlsVersions[name]; version != 0 {
			config.MinVersion, config.MaxVersion = min(cmp.Or(config.MinVersion, version), version), max(config.MaxVersion, version)
		}
	}
	if config.MinVersion == 0 {
		return s.errorf(setting, "must list TLSv1.2, TLSv1.3 or both")
	}
	return nil
}

// StoreLogin is how a broker connects to ZooKeeper or etcd.
type StoreLogin struct {
	// TLS is nil for clear text.
	TLS                *tls.Config
	Username, Password string
}

// TranslateStore takes the settings for that.
func TranslateStore(source Source) (login StoreLogin, err error) {
	const keystore, truststore = "store.ssl.keystore.location", "store.ssl.truststore.location"
	s := settings{source, map[string]string{}}
	login.Username, login.Password = s.get("store.username"), s.get("store.password")
	if s.get(keystore)+s.get(truststore) != "" {
		login.TLS, err = s.loadTLS(keystore, truststore)
	}
	return login, err
}
