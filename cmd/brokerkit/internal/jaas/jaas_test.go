package jaas

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// Package security in test/ checks against Kafka who can then log in.
func TestASettingHasOnlyWhatItsSyntaxGives(t *testing.T) {
	for options, want := range map[string]map[string]string{
		`user_ann="a" /* user_gone="b" */;`:      {"user_ann": "a"},
		"user_ann=a // user_gone=b\n;":           {"user_ann": "a"},
		`user_bo='two words';`:                   {"user_bo": "two words"},
		`user_bo="it's /* \"x\" */;\\\t\101\8";`: {"user_bo": "it's /* \"x\" */;\\\tA8"},
		`"user_a@b"=wörd-1.x a = b a="c";`:       {"user_a@b": "wörd-1.x", "a": "c"},
	} {
		m, err := ParseSetting("a.PlainLoginModule REQUIRED " + options)
		require.NoError(t, err)
		require.Equal(t, "PlainLoginModule", m.Name())
		require.Equal(t, want, m.Options)
	}
}

func TestWhatIsLeftOverIsRefusedAndNotQuoted(t *testing.T) {
	for text, why := range map[string]string{
		`M required a="hunter2"`:                 "must end with ;",
		`M required a="x"; b="hunter2"`:          "there is more after",
		`M required; M required a="hunter2";`:    "there is more after",
		`M a="hunter2";`:                         "one of required",
		`M required a=2hunter2;`:                 "double quotes",
		"M required a=x/hunter2\n;":              "double quotes",
		`M required a="x" hunter2;`:              "option number 2",
		`M required a="hunter2;`:                 "quote is not closed",
		`M required a="x"; /* hunter2`:           "comment is not closed",
		`M required a=“hunter2”;`:                "typographic",
		"M required a=\"x\"\n# b=\"hunter2\"\n;": "begins no comment",
	} {
		_, err := ParseSetting(text)
		require.ErrorContains(t, err, why, text)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

const file = `// The brokers.
KafkaServer {
    org.apache.kafka.common.security.plain.PlainLoginModule required
    username="admin" password="${secret}"
    // user_gone="b"
    user_admin="${secret}";
    other.Module optional;
};
clients.KafkaServer { };
`

func TestAFileHasSectionsOfModules(t *testing.T) {
	sections, err := ParseFile(file, map[string]string{"secret": "s"})
	require.NoError(t, err)
	require.Equal(t, map[string][]Module{
		"KafkaServer": {
			{"org.apache.kafka.common.security.plain.PlainLoginModule", map[string]string{"username": "admin", "password": "s", "user_admin": "s"}},
			{"other.Module", map[string]string{}},
		},
		"clients.KafkaServer": {},
	}, sections)

	for text, why := range map[string]string{
		file:                          "line 6: a value",
		"A { M required; }":           "line 1: a section must end with };",
		"A { };\nA { };":              "line 2: a section has the name",
		"A {\n M required a='b'; };":  "line 2: a name or a value",
		"Title\nA { M required; };":   "line 2: a section must begin",
		"A {\n M required a=b\n};\n;": "line 3: a module must end with ;",
	} {
		_, err := ParseFile(text, nil)
		require.ErrorContains(t, err, why)
	}
}

func FuzzJAAS(f *testing.F) {
	f.Add(file)
	f.Add(`M required a="\1234\" b='c';`)
	f.Fuzz(func(t *testing.T, text string) {
		if m, err := ParseSetting(text); err == nil {
			_, err = ParseSetting(text + "\n;")
			require.Error(t, err, "text after %+v is passed over", m)
		}
		if _, err := ParseFile(text, nil); err == nil {
			_, err = ParseFile(text+"\n;", nil)
			require.Error(t, err)
		}
	})
}
