package auth_test

import (
	"context"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/auth"
)

var passwords = map[string]string{"alice": "alice-secret", "b,o=b": "pässword"}

func users(t *testing.T) auth.Authenticator {
	a, err := auth.Users(passwords, auth.MechanismPlain, auth.MechanismScramSHA256, auth.MechanismScramSHA512)
	require.NoError(t, err)
	return a
}

// login runs franz-go's side of an exchange against ours.
func login(t *testing.T, a auth.Authenticator, client sasl.Mechanism) (principal string, err error) {
	exchange, err := a.Begin(t.Context(), auth.Login{Mechanism: client.Name()})
	require.NoError(t, err)
	session, message, err := client.Authenticate(t.Context(), "")
	require.NoError(t, err)
	for {
		step, err := exchange(message)
		if err != nil {
			return "", err
		}
		_, message, err = session.Challenge(step.Reply)
		require.NoError(t, err, "the client does not accept the server")
		if step.Principal != "" {
			return step.Principal, nil
		}
	}
}

func TestEachMechanismAdmitsOnlyTheRightPassword(t *testing.T) {
	a := users(t)
	for _, as := range []func(scram.Auth) sasl.Mechanism{
		scram.Auth.AsSha256Mechanism, scram.Auth.AsSha512Mechanism,
		func(a scram.Auth) sasl.Mechanism {
			return plain.Auth{Zid: a.Zid, User: a.User, Pass: a.Pass}.AsMechanism()
		},
	} {
		for name, password := range passwords {
			principal, err := login(t, a, as(scram.Auth{User: name, Pass: password}))
			require.NoError(t, err)
			require.Equal(t, "User:"+name, principal)
		}
		for _, wrong := range []scram.Auth{
			{User: "alice", Pass: "wrong-secret"}, {User: "alice-secret", Pass: "alice"}, {User: "alice", Pass: "alice-secret", Zid: "root"},
		} {
			_, err := login(t, a, as(wrong))
			require.Error(t, err)
			require.NotContains(t, err.Error(), "secret")
		}
	}
	require.NotContains(t, fmt.Sprintf("%v %+v %#v", a, a, a), "alice")
}

func TestMalformedMessagesAreRefusedWithoutBeingQuoted(t *testing.T) {
	a := users(t)
	for _, mechanism := range a.Mechanisms() {
		for _, message := range []string{"", "secret", "\x00\x00secret", "\x00alice\x00", "n,,secret", "p=secret,,n=alice,r=x", "n,,n=al=ice,r=secret"} {
			exchange, err := a.Begin(t.Context(), auth.Login{Mechanism: mechanism})
			require.NoError(t, err)
			_, err = exchange([]byte(message))
			require.Error(t, err, "%s %q", mechanism, message)
			require.NotContains(t, err.Error(), "secret")
		}
	}
	_, err := auth.Users(passwords, "GSSAPI")
	require.ErrorContains(t, err, "GSSAPI")
	_, err = auth.Users(map[string]string{"alice": ""})
	require.ErrorContains(t, err, "empty")
}

func TestAMechanismThatIsNotOfferedDoesNotBegin(t *testing.T) {
	a, err := auth.Users(passwords, auth.MechanismScramSHA512)
	require.NoError(t, err)
	for _, mechanism := range []string{auth.MechanismPlain, auth.MechanismScramSHA256} {
		_, err := a.Begin(t.Context(), auth.Login{Mechanism: mechanism})
		require.ErrorContains(t, err, "not offered")
	}
}

func TestCredentialsAreShownWithoutTheirPassword(t *testing.T) {
	c := auth.Credentials{Username: "alice", Password: "alice-secret"}
	var logged strings.Builder
	slog.New(slog.NewJSONHandler(&logged, nil)).Info("login", "as", c)
	for _, text := range []string{logged.String(), fmt.Sprintf("%v %+v %#v %s", c, &c, c, c)} {
		require.Contains(t, text, "alice")
		require.NotContains(t, text, "secret")
	}
}

func TestOldLibrdkafkasDoubledNonceStillNeedsThePasswordAndOurNonce(t *testing.T) {
	mac := func(key []byte, text string) []byte {
		m := hmac.New(sha256.New, key)
		m.Write([]byte(text))
		return m.Sum(nil)
	}
	a := users(t)
	try := func(password string, nonce func(combined string) string) error {
		exchange, err := a.Begin(t.Context(), auth.Login{Mechanism: auth.MechanismScramSHA256})
		require.NoError(t, err)
		step, err := exchange([]byte("n,,n=alice,r=mine"))
		require.NoError(t, err)
		fields := strings.Split(string(step.Reply), ",")
		salt, err := base64.StdEncoding.DecodeString(fields[1][2:])
		require.NoError(t, err)
		salted, err := pbkdf2.Key(sha256.New, password, salt, 4096, sha256.Size)
		require.NoError(t, err)
		key, unproven := mac(salted, "Client Key"), "c=biws,r="+nonce(fields[0][2:])
		stored := sha256.Sum256(key)
		subtle.XORBytes(key, key, mac(stored[:], "n=alice,r=mine,"+string(step.Reply)+","+unproven))
		_, err = exchange([]byte(unproven + ",p=" + base64.StdEncoding.EncodeToString(key)))
		return err
	}
	doubled := func(combined string) string { return "mine" + combined }
	require.NoError(t, try("alice-secret", doubled))
	require.Error(t, try("wrong", doubled))
	require.Error(t, try("alice-secret", func(string) string { return "mineminestale" }))
}

func TestACLs(t *testing.T) {
	allow := func(op brokerkit.Operation) brokerkit.ACL {
		return brokerkit.ACL{Principal: "User:alice", Host: "*", Operation: op}
	}
	deny := func(op brokerkit.Operation) brokerkit.ACL {
		return brokerkit.ACL{Principal: "User:*", Host: "0:0:0:0:0:0:0:1", Operation: op, Deny: true}
	}
	type rules = []brokerkit.ACL
	others := rules{{Principal: "User:bob", Host: "*", Operation: brokerkit.OpAll}, {Principal: "User:alice", Host: "::2", Operation: brokerkit.OpAll}}
	for name, c := range map[string]struct {
		authorizer auth.ACLs
		rules      rules
		want       bool
	}{
		"no rule":                           {},
		"no rule, and open":                 {authorizer: auth.ACLs{AllowIfNone: true}, want: true},
		"only others' rules, and open":      {authorizer: auth.ACLs{AllowIfNone: true}, rules: others},
		"allowed":                           {rules: rules{allow(brokerkit.OpDescribe)}, want: true},
		"implied":                           {rules: rules{allow(brokerkit.OpWrite)}, want: true},
		"not implied":                       {rules: rules{allow(brokerkit.OpAlterConfigs), allow(brokerkit.OpCreate)}},
		"denied after all is allowed":       {rules: rules{allow(brokerkit.OpAll), deny(brokerkit.OpDescribe)}},
		"denying another implies nothing":   {rules: rules{deny(brokerkit.OpRead), allow(brokerkit.OpDescribe)}, want: true},
		"a super user, though all's denied": {authorizer: auth.ACLs{SuperUsers: []string{"User:alice"}}, rules: rules{deny(brokerkit.OpAll)}, want: true},
	} {
		action := auth.Action{Principal: "User:alice", Host: "::1", Operation: brokerkit.OpDescribe, ACLs: c.rules}
		require.Equal(t, c.want, c.authorizer.Allows(t.Context(), action), name)
	}
}

// An authorizer that gives each user the topics and groups that begin with its name.
func ExampleAuthorizerFunc() {
	var ownNames auth.Authorizer = auth.AuthorizerFunc(func(_ context.Context, a auth.Action) bool {
		return strings.HasPrefix(a.Resource.Name, strings.TrimPrefix(a.Principal, "User:")+".")
	})
	for _, topic := range []string{"alice.orders", "bob.orders"} {
		resource := brokerkit.Resource{Kind: brokerkit.ResourceTopic, Name: topic}
		fmt.Println(topic, ownNames.Allows(context.Background(), auth.Action{Principal: "User:alice", Resource: resource}))
	}
	// Output:
	// alice.orders true
	// bob.orders false
}
