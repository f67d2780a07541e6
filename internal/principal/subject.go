// Package principal derives a Kafka principal from a client's certificate, exactly as Kafka does,
// so that the same ACLs apply. [Subject] writes the certificate's subject as Java would, and
// [Rules] maps that to a user's name.
package principal

import (
	"crypto/x509"
	"encoding/asn1"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf16"
)

// keywords holds the attributes that RFC 2253 names. Any other is written as its number.
var keywords = map[string]string{
	"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O", "2.5.4.11": "OU",
	"0.9.2342.19200300.100.1.1": "UID", "0.9.2342.19200300.100.1.25": "DC",
}

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// relativeNameSET is one relative distinguished name of a subject. The suffix SET makes package
// asn1 decode it as a set.
type relativeNameSET []attribute

// Subject returns a certificate's subject in the form of RFC 2253, as Java writes it. It works
// from the raw subject, since the parsed one loses the order of attributes and all but one CN.
func Subject(cert *x509.Certificate) (string, error) {
	var subject []relativeNameSET
	if rest, err := asn1.Unmarshal(cert.RawSubject, &subject); err != nil || len(rest) > 0 {
		return "", errors.New("the certificate's subject cannot be read")
	}
	var names []string
	for _, name := range slices.Backward(subject) {
		var attributes []string
		for _, a := range name {
			attributes = append(attributes, a.String())
		}
		names = append(names, strings.Join(attributes, "+"))
	}
	return strings.Join(names, ","), nil
}

func (a attribute) String() string {
	keyword, named := keywords[a.Type.String()]
	if !named {
		keyword = a.Type.String()
	}
	text, isText := textOf(a.Value)
	if !named || !isText {
		return keyword + "=#" + hex.EncodeToString(a.Value.FullBytes)
	}
	return keyword + "=" + escape(text)
}

func textOf(v asn1.RawValue) (text string, ok bool) {
	if v.Class != asn1.ClassUniversal {
		return "", false
	}
	switch v.Tag {
	case asn1.TagUTF8String, asn1.TagPrintableString, asn1.TagIA5String, asn1.TagGeneralString:
		return string(v.Bytes), true
	case asn1.TagT61String:
		runes := make([]rune, len(v.Bytes))
		for i, b := range v.Bytes {
			runes[i] = rune(b)
		}
		return string(runes), true
	case asn1.TagBMPString:
		units := make([]uint16, len(v.Bytes)/2)
		for i := range units {
			units[i] = binary.BigEndian.Uint16(v.Bytes[2*i:])
		}
		return string(utf16.Decode(units)), true
	}
	return "", false
}

func escape(text string) string {
	const blanks = " \r"
	first := len(text) - len(strings.TrimLeft(text, blanks))
	end := len(strings.TrimRight(text, blanks))
	var escaped strings.Builder
	for i, r := range text {
		switch {
		case r == 0:
			escaped.WriteString(`\00`)
		case i < first || i >= end || strings.ContainsRune(`,=+<>#;"\`, r):
			fmt.Fprintf(&escaped, `\%c`, r)
		default:
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// Former returns the principal that brokers at format 1 once derived from a certificate, or "" if
// that is the same as present. Deny rules that were stored then use that name.
func Former(cert *x509.Certificate, present string) string {
	if former := "User:" + cert.Subject.String(); former != present {
		return former
	}
	return ""
}
