package principal

import (
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

// Rules is a parsed ssl.principal.mapping.rules (KIP-371). With none, a name is the whole subject.
type Rules []rule

type rule struct {
	// whole is nil for DEFAULT, and otherwise matches the subjects that the rule is for.
	whole *regexp.Regexp
	// first and next search for the pattern, which is their first group. Go's regexp cannot start a
	// search in the middle of a text, so first searches from the start of a subject, and next is
	// given the rest of one with a character of context before it, which it skips.
	first, next *regexp.Regexp
	replacement []replacementPart
	// letterCase is L, U or empty.
	letterCase string
}

// A replacementPart is a group of the pattern or, if group is negative, literal text.
type replacementPart struct {
	group int
	text  string
}

var ruleSyntax = regexp.MustCompile(`^(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,[\s,]*|$)`)

// ParseRules reads a list of DEFAULT and RULE:PATTERN/REPLACEMENT/[L|U]. It refuses anything else,
// which Kafka would ignore. The error's text is written to follow the setting's name.
func ParseRules(text string) (rules Rules, err error) {
	for rest := strings.TrimSpace(text); rest != ""; {
		parts := ruleSyntax.FindStringSubmatch(rest)
		if parts == nil {
			return nil, fmt.Errorf("has %.60q, which does not begin with DEFAULT or RULE:PATTERN/REPLACEMENT/[L|U]", rest)
		}
		var r rule
		if !strings.HasPrefix(rest, "DEFAULT") {
			if r, err = parseRule(parts[1], parts[2], parts[3]); err != nil {
				return nil, fmt.Errorf("cannot use its rule number %d: %w", len(rules)+1, err)
			}
		}
		rules = append(rules, r)
		rest = rest[len(parts[0]):]
	}
	return rules, nil
}

// javaOnlyClass matches a nested or intersected character class, whose syntax Go would read as literals.
var javaOnlyClass = regexp.MustCompile(`(?:^|[^\\])\[(?:\\.|[^\]\\])*(?:&&|\[)`)

func parseRule(pattern, replacement, letterCase string) (r rule, err error) {
	plain, err := regexp.Compile(pattern)
	if err == nil && javaOnlyClass.MatchString(pattern) {
		err = errors.New("a character class is nested or intersected")
	}
	if err != nil {
		return r, fmt.Errorf("its pattern must be in the syntax that Java and RE2 share: %w", err)
	}
	pattern = withJavaDot(pattern)
	var errs [4]error
	r.letterCase = letterCase
	r.whole, errs[0] = regexp.Compile(`\A(?:` + pattern + `)\z`)
	r.first, errs[1] = regexp.Compile(`\A(?s:.*?)(` + pattern + `)`)
	r.next, errs[2] = regexp.Compile(`\A(?s:.+?)(` + pattern + `)`)
	r.replacement, errs[3] = parseReplacement(replacement, plain)
	return r, errors.Join(errs[:]...)
}

// withJavaDot rewrites a valid pattern so that a dot matches no line terminator. In Go it excludes only \n.
func withJavaDot(pattern string) string {
	dot, _ := syntax.Parse(`[^\n\r\x{85}\x{2028}\x{2029}]`, syntax.Perl)
	var rewrite func(*syntax.Regexp)
	rewrite = func(node *syntax.Regexp) {
		if node.Op == syntax.OpAnyCharNotNL {
			*node = *dot
		}
		for _, child := range node.Sub {
			rewrite(child)
		}
	}
	tree, _ := syntax.Parse(pattern, syntax.Perl)
	rewrite(tree)
	return tree.String()
}

var replacementToken = regexp.MustCompile(`(?s)\\.|\$\{\w+\}|\$\d+|.`)

// parseReplacement follows Java, except that Kafka takes a number above the last group's as text.
func parseReplacement(text string, pattern *regexp.Regexp) (parts []replacementPart, err error) {
	for _, token := range replacementToken.FindAllString(text, -1) {
		switch {
		case token[0] != '$':
			parts = append(parts, replacementPart{-1, strings.TrimPrefix(token, `\`)})
		case token == "$":
			return nil, errors.New(`a $ in its replacement names no group: write \$ for the character`)
		case token[1] == '{':
			group := pattern.SubexpIndex(token[2 : len(token)-1])
			if group < 0 {
				return nil, fmt.Errorf("its pattern has no group %s", token)
			}
			parts = append(parts, replacementPart{group: group})
		case int(token[1]-'0') <= pattern.NumSubexp():
			group := 0
			digits := token[1:]
			for digits != "" && group*10+int(digits[0]-'0') <= pattern.NumSubexp() {
				group = group*10 + int(digits[0]-'0')
				digits = digits[1:]
			}
			parts = append(parts, replacementPart{group: group}, replacementPart{-1, digits})
		case pattern.NumSubexp() == 0:
			return nil, fmt.Errorf("its pattern has no group %s", token)
		default:
			parts = append(parts, replacementPart{-1, token})
		}
	}
	return parts, nil
}

// Of returns the principal of a certificate's holder.
func (rules Rules) Of(cert *x509.Certificate) (string, error) {
	subject, err := Subject(cert)
	if err != nil {
		return "", err
	}
	name, err := rules.Map(subject)
	return "User:" + name, err
}

// Map returns what the first rule that matches makes of a subject.
func (rules Rules) Map(subject string) (string, error) {
	if len(rules) == 0 {
		return subject, nil
	}
	for _, r := range rules {
		if r.whole == nil {
			return subject, nil
		}
		if r.whole.MatchString(subject) {
			return r.inCase(r.replaceAll(subject)), nil
		}
	}
	return "", fmt.Errorf("no principal mapping rule matches the subject %q", subject)
}

func (r rule) inCase(name string) string {
	switch r.letterCase {
	case "L":
		return cases.Lower(language.English).String(name)
	case "U":
		return cases.Upper(language.English).String(name)
	}
	return name
}

// replaceAll works as Java's does, which unlike Go's also replaces an empty match right after another match.
func (r rule) replaceAll(subject string) string {
	var name strings.Builder
	copied := 0
	for from := 0; from <= len(subject); {
		groups := r.find(subject, from)
		if groups == nil {
			break
		}
		name.WriteString(subject[copied:groups[0]])
		for _, p := range r.replacement {
			name.WriteString(p.text)
			if p.group >= 0 && groups[2*p.group] >= 0 {
				name.WriteString(subject[groups[2*p.group]:groups[2*p.group+1]])
			}
		}
		copied = groups[1]
		from = groups[1]
		if groups[0] == groups[1] {
			_, width := utf8.DecodeRuneInString(subject[from:])
			from += max(width, 1)
		}
	}
	return name.String() + subject[copied:]
}

// find returns the bounds of the pattern's first match at or after a position, and of its groups.
func (r rule) find(subject string, from int) []int {
	finder, base := r.first, 0
	if from > 0 {
		_, width := utf8.DecodeLastRuneInString(subject[:from])
		finder, base = r.next, from-width
	}
	bounds := finder.FindStringSubmatchIndex(subject[base:])
	if bounds == nil {
		return nil
	}
	for i, at := range bounds {
		if at >= 0 {
			bounds[i] = base + at
		}
	}
	return bounds[2:]
}
