package security

import (
	"crypto/x509"
	"encoding/asn1"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
	"github.com/brokerkit/brokerkit/test/internal/kafka"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

var attributeTypes = []asn1.ObjectIdentifier{
	{2, 5, 4, 3}, {2, 5, 4, 3}, {2, 5, 4, 11}, {2, 5, 4, 11}, {2, 5, 4, 10}, {2, 5, 4, 6}, {2, 5, 4, 7}, {2, 5, 4, 8}, {2, 5, 4, 9},
	{0, 9, 2342, 19200300, 100, 1, 1}, {0, 9, 2342, 19200300, 100, 1, 25},
	// RFC 2253 has no names for these: an email address, a serial number, a title, a postal code, and a private one.
	{1, 2, 840, 113549, 1, 9, 1}, {2, 5, 4, 5}, {2, 5, 4, 12}, {2, 5, 4, 17}, {1, 3, 6, 1, 4, 1, 99999, 1},
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

// randomSubject leaves out BMPString, and T61String beyond ASCII, which releases of Java decode differently.
func randomSubject(t *testing.T, rng *rand.Rand) []byte {
	type attribute struct {
		Type  asn1.ObjectIdentifier
		Value asn1.RawValue
	}
	type stepSET []attribute
	const ascii = "abcAB1  ,=+<>#;\"\\/*$.\r\x00"
	alphabets := map[int]string{
		asn1.TagUTF8String: ascii + "éßİ日😀", asn1.TagIA5String: ascii, asn1.TagT61String: ascii,
		asn1.TagPrintableString: "abcAB1 ,=+/.", asn1.TagNumericString: "12 ",
	}
	subject := make([]stepSET, 1+rng.IntN(4))
	for i := range subject {
		for range pick(rng, 1, 1, 1, 2, 3) {
			tag := pick(rng, asn1.TagUTF8String, asn1.TagUTF8String, asn1.TagPrintableString, asn1.TagIA5String, asn1.TagT61String, asn1.TagNumericString)
			var text []rune
			for range rng.IntN(7) {
				text = append(text, pick(rng, []rune(alphabets[tag])...))
			}
			subject[i] = append(subject[i], attribute{pick(rng, attributeTypes...), asn1.RawValue{Tag: tag, Bytes: []byte(string(text))}})
		}
	}
	raw, err := asn1.Marshal(subject)
	require.NoError(t, err)
	return raw
}

var mappings = []string{
	`RULE:^CN=(.*?),OU=.*$/$1/,DEFAULT`,
	`RULE:^CN=([^,]*).*$/$1/L, RULE:^.*[Cc][Nn]=([a-zA-Z0-9.]*).*$/$1/U`,
	`RULE:^([A-Z]+)=(.*?),([A-Z]+)=(.*)$/$2@$4\/$7$10\$/,RULE:.*/other/`,
	`RULE:(?<first>[^,]*),(.*?)/${first}-/U,DEFAULT`,
	`RULE:(.*?)(,|$)/[$1]/`,
	`RULE:(?i)cn=(\w*)|(ou)=.*/$0$1$2/ , DEFAULT`,
}

func TestEveryCertificateHasThePrincipalThatKafkaGivesIt(t *testing.T) {
	var (
		ca, rng = testcert.New(t), rand.New(rand.NewPCG(1, 2))
		encode  = base64.StdEncoding.EncodeToString
		input   strings.Builder
		ours    []string
		cases   []string
	)
	for range 600 {
		cert := ca.IssueWith(func(c *x509.Certificate) { c.RawSubject = randomSubject(t, rng) }).Leaf
		subject, err := auth.CertificatePrincipal(cert, "")
		require.NoError(t, err)
		for _, rules := range append(mappings, "DEFAULT") {
			name, err := auth.CertificatePrincipal(cert, rules)
			if err != nil {
				require.ErrorContains(t, err, "no principal mapping rule matches")
				name = "refused"
			}
			ours, cases = append(ours, name), append(cases, fmt.Sprintf("%q under %s", subject, rules))
			fmt.Fprintln(&input, encode(cert.Raw), encode([]byte(rules)))
		}
	}
	cmd := kafka.Command(t, "testdata/Principals.java")
	cmd.Stdin = strings.NewReader(input.String())
	theirs := strings.Fields(proc.MustRun(t, cmd))
	require.Len(t, theirs, len(ours))
	for i := range ours {
		name, err := base64.StdEncoding.DecodeString(theirs[i])
		require.NoError(t, err)
		require.Equal(t, string(name), ours[i], cases[i])
	}
}
