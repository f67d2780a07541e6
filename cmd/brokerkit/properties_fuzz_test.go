package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/settings"
)

// escaped writes text in the form that every reader of properties files takes literally.
func escaped(text string) string {
	var b strings.Builder
	for _, unit := range utf16.Encode([]rune(text)) {
		fmt.Fprintf(&b, `\u%04x`, unit)
	}
	return b.String()
}

// FuzzProperties reads any file, and judges its settings. What it has read must read the
// same once it is written out again.
func FuzzProperties(f *testing.F) {
	f.Add("# comment\nnum.partitions=3\r\nlog.retention.hours : 1\nlisteners PLAINTEXT://:9092,\\\n  SSL://:9093\n")
	f.Add("\uFEFFlog.dirs=C:\\kafka\n! other\nbroker.rack=\\u00e9\\ud83d\\ude00\nlistener.name.a.plain.sasl.jaas.config=x\\")
	f.Add("caf\xe9=latin\nlog.cleanup.policy=compact, delete\nnum.partition=1 # why\n")
	path := filepath.Join(f.TempDir(), "server.properties")
	read := func(t *testing.T, text string) (rewritten string, err error) {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		all, err := (&source{files: fileDigests{}}).readProperties(path)
		for _, p := range all {
			verdict, _ := settings.Review(p.key, p.value)
			if verdict == settings.Accepted && settings.CheckValue(p.key, p.value) != nil {
				require.Error(t, settings.CheckBroker(map[string]string{p.key: p.value}))
			}
			rewritten += escaped(p.key) + "=" + escaped(p.value) + "\n"
		}
		return rewritten, err
	}
	f.Fuzz(func(t *testing.T, text string) {
		if len(text) > 4<<10 {
			return
		}
		once, err := read(t, text)
		if err != nil {
			require.ErrorContains(t, err, path)
			return
		}
		twice, err := read(t, once)
		require.NoError(t, err)
		require.Equal(t, once, twice)
	})
}
