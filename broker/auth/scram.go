package auth

import (
	"crypto/hmac"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"hash"
	"strings"

	"github.com/xdg-go/scram"
)

// scramExchange is the server's side of one SCRAM login (RFC 5802), which has two steps. The client names
// a user, and gets a salt and a nonce. It then sends proof that it knows the password, and gets the
// server's signature. An unknown user fails only at the second step, like a wrong password.
type scramExchange struct {
	hash         scram.HashGeneratorFcn
	conversation *scram.ServerConversation
	// These are set by the first step.
	name                     string
	credentials              scram.StoredCredentials
	exists                   bool
	lookUpErr                error
	clientFirst, serverFirst string
}

func beginSCRAM(h scram.HashGeneratorFcn, lookUp func(name string) (_ scram.StoredCredentials, exists bool, _ error)) (Exchange, error) {
	e := &scramExchange{hash: h}
	server, err := h.NewServer(func(name string) (scram.StoredCredentials, error) {
		e.name = name
		e.credentials, e.exists, e.lookUpErr = lookUp(name)
		return e.credentials, e.lookUpErr
	})
	if err != nil {
		return nil, err
	}
	e.conversation = server.NewConversation()
	return func(message []byte) (Step, error) {
		if e.serverFirst == "" {
			return e.first(string(message))
		}
		reply, proved := e.final(string(message))
		if !proved {
			return Step{}, loginError(e.name, e.exists)
		}
		return Step{Reply: []byte(reply), Principal: "User:" + e.name}, nil
	}, nil
}

// first answers the client-first message.
func (e *scramExchange) first(message string) (Step, error) {
	reply, err := e.conversation.Step(message)
	if e.lookUpErr != nil {
		return Step{}, e.lookUpErr
	}
	if err != nil {
		return Step{}, errors.New("the first message is not SCRAM's") // err may quote it
	}
	if other := e.conversation.AuthzID(); other != "" && other != e.name {
		return Step{}, errImpersonation
	}
	e.clientFirst = message
	e.serverFirst = reply
	return Step{Reply: []byte(reply)}, nil
}

// final checks the proof in the client-final message, and returns the server-final message.
func (e *scramExchange) final(message string) (reply string, proved bool) {
	unproven, proofText, _ := strings.Cut(message, ",p=")
	if attribute(unproven, "r") != attribute(e.clientFirst, "r")+attribute(e.serverFirst, "r") {
		reply, err := e.conversation.Step(message)
		return reply, err == nil && e.conversation.Valid()
	}
	// librdkafka before 2.6.1 repeats its own nonce before the combined one, which the
	// library refuses. The proof covers what was really sent, and is checked here.
	bare := strings.SplitN(e.clientFirst, ",", 3)[2]
	transcript := bare + "," + e.serverFirst + "," + unproven
	key, err := base64.StdEncoding.DecodeString(proofText)
	signature := mac(e.hash, e.credentials.StoredKey, transcript)
	if err != nil || len(key) != len(signature) {
		return "", false
	}
	subtle.XORBytes(key, key, signature)
	digest := e.hash()
	digest.Write(key)
	return "v=" + base64.StdEncoding.EncodeToString(mac(e.hash, e.credentials.ServerKey, transcript)), hmac.Equal(digest.Sum(nil), e.credentials.StoredKey)
}

// attribute returns the value of NAME=VALUE in a SCRAM message, or nothing.
func attribute(message, name string) string {
	for field := range strings.SplitSeq(message, ",") {
		if value, ok := strings.CutPrefix(field, name+"="); ok {
			return value
		}
	}
	return ""
}

func mac(h func() hash.Hash, key []byte, text string) []byte {
	m := hmac.New(h, key)
	m.Write([]byte(text))
	return m.Sum(nil)
}
