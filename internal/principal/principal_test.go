package principal

import (
	"crypto/x509"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/testing/testcert"
)

// Package security in test/ compares many more with Kafka's own classes.
func TestASubjectKeepsEveryAttributeInItsOrder(t *testing.T) {
	ca := testcert.New(t)
	for want, tc := range map[string]struct {
		steps  []string
		former string
	}{
		"CN=c,O=y":            {steps: []string{"O=y", "CN=c"}},
		"O=y,CN=c":            {[]string{"CN=c", "O=y"}, "User:CN=c,O=y"},
		"CN=Guests,CN=admin":  {[]string{"CN=admin", "CN=Guests"}, "User:CN=Guests"},
		"CN=d,OU=x,OU=y":      {[]string{"OU=y", "OU=x", "CN=d"}, "User:CN=d,OU=y+OU=x"},
		`CN=\ a\,O\=b\` + " ": {[]string{"CN= a,O=b "}, `User:CN=\ a\,O=b\ `},
	} {
		cert := ca.IssueWith(func(c *x509.Certificate) { c.RawSubject = testcert.Subject(t, tc.steps...) }).Leaf
		got, err := Subject(cert)
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Equal(t, tc.former, Former(cert, "User:"+got))
	}
}

func TestTheFirstRuleThatMatchesNamesTheUser(t *testing.T) {
	rules, err := ParseRules(`RULE:^CN=(.*?),OU=Services.*$/$1/, RULE:^CN=(.*?),OU=(.*?)$/$1@$2\/$3/L`)
	require.NoError(t, err)
	for subject, want := range map[string]string{"CN=Billing,OU=Services,O=x": "Billing", "CN=Ann,OU=Shop": "ann@shop/$3"} {
		got, err := rules.Map(subject)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	_, err = rules.Map("O=x")
	require.ErrorContains(t, err, "no principal mapping rule matches")
}

func TestARuleThatWouldNotDoWhatItSaysIsRefused(t *testing.T) {
	for text, why := range map[string]string{
		"RULE:^CN=(.*)$/$1":      "does not begin with",
		"RULE:^CN=(.*)$/$1/l":    "does not begin with",
		"DEFAULT,default":        `"default"`,
		"RULE:(?!x)(.*)/$1/":     "Java and RE2",
		"RULE:[a-z&&[^b]]*/x/":   "intersected",
		"DEFAULT,RULE:CN=.*/$1/": "rule number 2",
		"RULE:(.*)/$/":           "names no group",
	} {
		_, err := ParseRules(text)
		require.ErrorContains(t, err, why, text)
	}
}
