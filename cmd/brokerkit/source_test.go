package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/clitest"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
)

func setEnv(t *testing.T, variables map[string]string) {
	for name, value := range variables {
		t.Setenv(name, value)
	}
}

func TestVariablesAreSettingsByTheRuleOfKafkasImage(t *testing.T) {
	setEnv(t, map[string]string{
		"KAFKA_NODE_ID": "7", "KAFKA_LOG_DIRS": "/data", "KAFKA_LOG_RETENTION_HOURS": "1", "KAFKA_NUM_PARTITIONS": "3",
		"KAFKA_ADVERTISED_LISTENERS":           "MY_OUT-1://kafka.example:9094",
		"KAFKA_LISTENER_SECURITY_PROTOCOL_MAP": "MY_OUT-1:SASL_PLAINTEXT", "KAFKA_SASL_ENABLED_MECHANISMS": "PLAIN",
		"KAFKA_LISTENER_NAME_MY__OUT___1_PLAIN_SASL_JAAS_CONFIG": plainModule + "\\\n  user_ann=\"hunter2\" // one\n user_bo=\"b\";\n",
		// None of these is a setting.
		"KAFKA_HEAP_OPTS": "-Xmx1g", "KAFKA_PORT": "tcp://10.0.0.1:9092", "KAFKA_PORT_9092_TCP_PORT": "9092", "KAFKA_SERVICE_HOST": "10.0.0.1",
		"KAFKA_SASL_PASSWORD": "hunter2", "KAFKA_BROKERS": "hunter2",
	})
	result := check(t, "broker.id=1\nlog.retention.ms=5\nnum.partitions=2", "--set", "num.partitions=4")
	require.Equal(t, checked{
		ID: 7, Dir: "/data", Listen: "0.0.0.0:9094", Advertise: "kafka.example:9094",
		Settings: map[string]string{"log.retention.ms": "3600000", "num.partitions": "4"},
	}, clitest.Decode[checked](t, result.OK(t)))
	require.Contains(t, result.Stderr, `"settings":"$KAFKA_BROKERS"`)
	require.NotContains(t, result.Stderr, "hunter2")

	t.Setenv("KAFKA_SSL_CLIENT_AUHT", "required")
	require.Contains(t, check(t, "").Stderr, "$KAFKA_SSL_CLIENT_AUHT: ssl.client.auht is not supported")
}

func TestTheImagesVariablesNameFilesAmongItsSecrets(t *testing.T) {
	defer func(dir string) { secretsDir = dir }(secretsDir)
	secretsDir = t.TempDir()
	ca := testcert.New(t)
	for name, contents := range map[string][]byte{"keys": contentsOf(t, ca.Issue("broker").File), "ca": contentsOf(t, ca.File), "password": []byte("p\n")} {
		require.NoError(t, os.WriteFile(filepath.Join(secretsDir, name), contents, 0o600))
	}
	setEnv(t, map[string]string{
		"KAFKA_LISTENERS": "SSL://:9093", "KAFKA_SSL_CLIENT_AUTH": "required", "KAFKA_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM": "",
		"KAFKA_SSL_KEYSTORE_FILENAME": "keys", "KAFKA_SSL_TRUSTSTORE_FILENAME": "ca", "KAFKA_SSL_KEY_CREDENTIALS": "password",
	})
	require.Contains(t, check(t, "log.dirs=d").OK(t), "mutual TLS")
}

func TestSecretsComeFromFilesOrTheEnvironmentAndNotFromFlags(t *testing.T) {
	t.Setenv("THE_PASSWORD", "hunter2")
	secrets, whole := write(t, "user=u\npassword=hunter2"), write(t, "hunter2\n")
	const base = "log.dirs=d\nzookeeper.connect=a:1\nstore.username=u\n"
	const providers = "config.providers=vault,d\nconfig.providers.vault.class=org.apache.kafka.common.config.provider.FileConfigProvider\n" +
		"config.providers.d.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider\n"
	inDirectory := "${d:" + filepath.ToSlash(filepath.Dir(whole)) + ":" + filepath.Base(whole) + "}"
	for _, ref := range []string{"${env:THE_PASSWORD}", "${file:" + secrets + ":password}", "${vault:" + secrets + ":password}", inDirectory} {
		_, _, password := planOf(t, base+providers+"store.password=<"+ref+">", "").access.StoreLogin()
		require.Equal(t, "<hunter2>", password)
		check(t, base+providers, "--set", "store.password="+ref).OK(t)
	}
	for setting, why := range map[string]string{
		"store.password=${env:MISSING}":                         "the variable MISSING is not set",
		"store.password=${file:" + secrets + ":other}":          `has no key "other"`,
		"store.password=${file:" + secrets + ".x:user}":         "file.properties.x",
		"store.password=${env:A:-hunter2}":                      "with no default",
		"store.ssl.truststore.password=${env:MISSING}":          "is not set",
		"store.password=p\nstore.ssl.enabled.protocols=TLSv1.3": "is not supported",
		"store.password=${unknown:a}":                           "its provider is not",
		"num.partitions=${env:THE_PASSWORD}":                    "refers to a value that it cannot have",
		"config.providers=aws":                                  "no other Java class",
		providers + "config.providers.d.param.allowed.paths=/run/secrets\nstore.password=" + inDirectory: "allowed.paths",
	} {
		refused := check(t, base+setting)
		refused.Fails(t, cli.Usage, why)
		require.NotContains(t, refused.Stderr, "hunter2")
	}
	check(t, "log.dirs=d\nsome.plugin.secret=${vault:a:b}").OK(t)

	for _, pair := range []string{"store.password=hunter2", "listener.name.a.ssl.key.password=x${env:HOME}", plainJAAS + `user_a="${env:HOME}" user_b="hunter2";`} {
		refused := check(t, base, "--set", pair)
		refused.Fails(t, cli.Usage, "everyone who can list processes")
		require.NotContains(t, refused.Stderr, "hunter2")
	}
	check(t, "log.dirs=d\n"+plainListener, "--set", plainJAAS+`user_a="${env:THE_PASSWORD}";`).OK(t)
}

func TestTheOlderSettingsForAHostAndAPortAreUsed(t *testing.T) {
	for settings, want := range map[string][2]string{
		"port=9095":                         {"127.0.0.1:9095", ""},
		"host.name=h":                       {"h:9092", "h:9092"},
		"host.name=::1":                     {"[::1]:9092", ""},
		"port=9095,advertised.host.name=k":  {"0.0.0.0:9095", "k:0"},
		"host.name=h,advertised.port=19092": {"h:9092", "h:19092"},

		"listeners=PLAINTEXT://:1,port=2,advertised.host.name=k,advertised.port=3": {"0.0.0.0:1", "k:3"},
		"advertised.listeners=PLAINTEXT://a:1,advertised.host.name=k":              {"127.0.0.1:9092", "a:1"},
	} {
		got := understand(t, "log.dirs=d\n"+strings.ReplaceAll(settings, ",", "\n"))
		require.Equal(t, want, [2]string{got.Listen, got.Advertise}, settings)
	}
	require.Contains(t, check(t, "log.dirs=d\nlisteners=PLAINTEXT://:1\nport=2").Stderr, "port has no effect, since listeners is set")
}
