package security

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/testing/testcert"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

const storePassword = "store-secret"

func keytool(t *testing.T, line string, more ...string) {
	args := append([]string{"-J-XX:TieredStopAtLevel=1", "-noprompt"}, strings.Fields(line)...)
	proc.MustRun(t, exec.Command("keytool", append(args, more...)...))
}

func openssl(t *testing.T, line string, more ...string) {
	proc.MustRun(t, exec.Command("openssl", append(strings.Fields(line), more...)...))
}

// keyStore has Java write an identity and its chain as a PKCS12 or JKS store.
func keyStore(t *testing.T, kind string, ca *testcert.Authority, id testcert.Identity, keyPassword string) string {
	exported, path := filepath.Join(t.TempDir(), "exported.p12"), filepath.Join(t.TempDir(), "keys")
	openssl(t, "pkcs12 -export -name key -passout pass:"+storePassword, "-in", id.File, "-certfile", ca.File, "-out", exported)
	keytool(t, "-importkeystore -srcalias key", "-srckeystore", exported, "-srcstorepass", storePassword,
		"-destkeystore", path, "-deststoretype", kind, "-deststorepass", storePassword, "-destkeypass", keyPassword)
	return path
}

// trustStore has Java add an authority to a store, or with no path to a new one.
func trustStore(t *testing.T, kind string, ca *testcert.Authority, path string) string {
	if path == "" {
		path = filepath.Join(t.TempDir(), "trusted")
	}
	keytool(t, "-importcert -alias authority", "-file", ca.File, "-keystore", path, "-storetype", kind, "-storepass", storePassword)
	return path
}

func TestStoresAsJavaAndOpenSSLWriteThem(t *testing.T) {
	t.Parallel()
	ca := testcert.New(t)
	id, dir := ca.Issue("broker"), t.TempDir()
	jks, p12 := keyStore(t, "jks", ca, id, "key-secret"), keyStore(t, "pkcs12", ca, id, storePassword)
	trustedJKS, trustedP12 := trustStore(t, "jks", ca, ""), trustStore(t, "pkcs12", ca, "")
	both := trustStore(t, "pkcs12", ca, keyStore(t, "pkcs12", ca, id, storePassword))
	legacy, encrypted := filepath.Join(dir, "legacy.p12"), filepath.Join(dir, "encrypted.pem")
	openssl(t, "pkcs12 -export -legacy -passout pass:"+storePassword, "-in", id.File, "-out", legacy)
	openssl(t, "pkcs12 -passin pass:"+storePassword+" -passout pass:key-secret", "-in", p12, "-out", encrypted)
	inline := func(path string) string { return strings.ReplaceAll(contents(t, path), "\n", " \\\n  ") + "\n" }

	const passwords = "ssl.keystore.password=" + storePassword + "\nssl.truststore.password=" + storePassword + "\nssl.key.password=key-secret\n"
	files := func(keys, trusted string) string {
		return passwords + "ssl.keystore.location=" + keys + "\nssl.truststore.location=" + trusted + "\n"
	}
	for settings, why := range map[string]string{
		files(jks, trustedJKS):                              "",
		files(p12, trustedP12):                              "",
		files(both, both):                                   "",
		files(legacy, ca.File):                              "",
		files(encrypted, ca.File):                           "",
		files(jks, trustedJKS) + "ssl.truststore.password=": "",
		"ssl.keystore.key=" + inline(id.File) + "ssl.truststore.certificates=" + inline(ca.File): "",

		files(jks, trustedJKS) + "ssl.keystore.password=wrong-secret":   "ssl.keystore.location cannot be opened",
		files(jks, trustedJKS) + "ssl.key.password=wrong-secret":        "the key's password is missing or wrong",
		files(jks, trustedJKS) + "ssl.truststore.password=wrong-secret": "ssl.truststore.location cannot be opened",
		files(p12, trustedP12) + "ssl.keystore.password=":               "the store's password is missing or wrong",
		files(encrypted, ca.File) + "ssl.key.password=wrong-secret":     "the key's password is missing or wrong",
		files(trustedP12, trustedP12):                                   "has no private key",
		files(trustStore(t, "jceks", ca, ""), ca.File):                  "convert it with keytool -importkeystore",
	} {
		// In a cluster, the check includes a handshake with itself.
		file := write(t, "log.dirs=d\nlisteners=SSL://:0\nssl.client.auth=required\n%s", settings)
		out, err := proc.Run(exec.Command(serve.Binary(t), "serve", file, "--check", "--store", "raft://0@127.0.0.1:1"))
		if why != "" {
			require.ErrorContains(t, err, why)
			require.NotContains(t, err.Error(), "secret")
			continue
		}
		require.NoError(t, err)
		require.Contains(t, out, "User:CN=broker")
	}
}
