package server

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSoftwareNames(t *testing.T) {
	for _, name := range []string{"a", "7", "apache-kafka-java", "2.11.1-RC1", "a..b"} {
		require.True(t, isSoftwareName(name), name)
	}
	for _, name := range []string{"", ".", "-a", "a.", "a b", "a_b", "é", "a\n", "\xff"} {
		require.False(t, isSoftwareName(name), name)
	}
}
