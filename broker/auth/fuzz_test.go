package auth_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/brokerkit/brokerkit/broker/auth"
)

// FuzzExchange plays a client that does not know the password of any SCRAM user. NONCE in
// its second message stands for the server's, which it could not guess.
func FuzzExchange(f *testing.F) {
	mechanisms := []string{auth.MechanismPlain, auth.MechanismScramSHA256, auth.MechanismScramSHA512}
	users, err := auth.Users(map[string]string{"alice": "secret"}, mechanisms...)
	require.NoError(f, err)

	f.Add(uint8(0), "\x00alice\x00secret", "")
	f.Add(uint8(0), "bob\x00alice\x00secret", "")
	_, first, err := scram.Auth{User: "alice", Pass: "guess", Nonce: []byte("own")}.AsSha256Mechanism().Authenticate(context.Background(), "")
	require.NoError(f, err)
	f.Add(uint8(1), string(first), "c=biws,r=NONCE,p="+strings.Repeat("A", 43)+"=")
	f.Add(uint8(2), "n,a=alice,n=alice,r=own", "c=bixhPWFsaWNlLA==,r=NONCE,p="+strings.Repeat("A", 86)+"==")
	f.Add(uint8(1), "n,,n=nobody=2C,r=own,x=y", "c=biws,r=ownNONCE,p="+strings.Repeat("A", 43)+"=") // as old librdkafka does

	f.Fuzz(func(t *testing.T, choice uint8, first, final string) {
		mechanism := mechanisms[int(choice)%len(mechanisms)]
		exchange, err := users.Begin(t.Context(), auth.Login{Mechanism: mechanism})
		require.NoError(t, err)
		step, err := exchange([]byte(first))
		if mechanism == auth.MechanismPlain {
			if strings.TrimPrefix(first, "alice") == "\x00alice\x00secret" {
				require.Equal(t, "User:alice", step.Principal)
				return
			}
		} else if err == nil {
			require.Empty(t, step.Principal)
			nonce, _, _ := strings.Cut(strings.TrimPrefix(string(step.Reply), "r="), ",")
			step, err = exchange([]byte(strings.ReplaceAll(final, "NONCE", nonce)))
		}
		require.Error(t, err)
		require.Zero(t, step)
		require.Less(t, len(err.Error()), 60, "a refusal is logged, so it must not quote the client")
	})
}
