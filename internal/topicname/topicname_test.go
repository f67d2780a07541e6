package topicname_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/topicname"
)

func TestLegalNames(t *testing.T) {
	for _, name := range []string{"orders", "A.b_c-9", "...", "-", topicname.Offsets, strings.Repeat("x", 249)} {
		require.NoError(t, topicname.Check(name), name)
	}
}

func TestIllegalNamesSayWhy(t *testing.T) {
	for name, why := range map[string]string{
		"":                       "empty",
		".":                      `named "."`,
		"..":                     `named ".."`,
		"../orders":              `'/'`,
		`..\orders`:              `'\\'`,
		"a b":                    `' '`,
		"a\x00":                  `'\x00'`,
		"café":                   `'é'`,
		strings.Repeat("x", 250): "limit of 249",
	} {
		require.ErrorContains(t, topicname.Check(name), why, name)
	}
}

func TestOnlyListedTopicsAreInternal(t *testing.T) {
	require.True(t, topicname.IsInternal(topicname.Offsets))
	for _, name := range []string{"", "orders", "__orders", topicname.Offsets + "-0"} {
		require.False(t, topicname.IsInternal(name), name)
	}
}
