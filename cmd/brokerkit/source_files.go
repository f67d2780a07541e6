package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/unicode/norm"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/jaas"
)

// fileDigests holds a digest of each file's contents, by path. It is zero for a file that could not be
// read.
type fileDigests map[string][sha256.Size]byte

// read returns a file's contents, and records their digest.
func (f fileDigests) read(path string) ([]byte, error) {
	const limit = 64 << 20
	f[path] = [sha256.Size]byte{}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > limit:
		return nil, fmt.Errorf("%s: it is larger than %d MiB", path, limit>>20)
	}
	f[path] = sha256.Sum256(data)
	return data, nil
}

// ReadFile reads a file that a setting names.
func (s *source) ReadFile(path string) ([]byte, error) {
	path, err := cli.ExpandPath(path)
	if err != nil {
		return nil, err
	}
	return s.files.read(path)
}

func (s *source) readText(path string) (string, error) {
	data, err := s.ReadFile(path)
	if err != nil {
		return "", err
	}
	text, err := cli.ReadText(bytes.NewReader(data))
	if err == nil && !utf8.Valid(text) {
		text, err = charmap.ISO8859_1.NewDecoder().Bytes(text) // which is how Kafka reads every file of properties
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return string(text), nil
}

func (s *source) readProperties(path string) ([]property, error) {
	text, err := s.readText(path)
	if err != nil {
		return nil, err
	}
	return parseProperties(text, property{path: path})
}

var (
	foreignComment = regexp.MustCompile(`^(;|//|/\*|--|\*)`)
	columnNames    = regexp.MustCompile(`(?i)^(user_?name|user|name|login)=password$`)
	// trailingComment also matches a password that only looks like it has a comment. Such a password needs
	// an escape.
	trailingComment = regexp.MustCompile(`(^|[^\\])[ \t](#|;|//)`)
)

// ReadUsers reads a file of NAME=PASSWORD. It is stricter than a properties file, in which any line is
// valid: a title, or a comment in another style, would become a login. No error quotes a line.
func (s *source) ReadUsers(path string) (map[string]string, error) {
	all, err := s.readProperties(path)
	if err != nil {
		return nil, err
	}
	passwords := map[string]string{}
	lines := map[string]int{}
	for _, p := range all {
		problem := userProblem(p)
		if earlier, repeated := passwords[p.key]; problem == "" && repeated && earlier != p.value {
			problem = fmt.Sprintf("line %d gives this user another password", lines[p.key])
		}
		if problem != "" {
			return nil, fmt.Errorf("%s: %s", p.where(), problem)
		}
		passwords[p.key] = p.value
		lines[p.key] = p.line
	}
	return passwords, nil
}

var (
	equalsAfterKey = regexp.MustCompile(`^(?:\\.|[^\\\s:=])+\s*=(\s*(.*))$`)
	quotedValue    = regexp.MustCompile(`^(".*"|'.*'|“.*”)$`)
)

// userProblem says why a line of a users file may not mean what its author intended, or returns nothing.
func userProblem(p property) string {
	parts := equalsAfterKey.FindStringSubmatch(strings.TrimSpace(p.entry))
	switch {
	case parts == nil || foreignComment.MatchString(p.key) || columnNames.MatchString(p.key+"="+p.value):
		return "the line is not NAME=PASSWORD; a title or a comment must begin with #"
	case p.value == "":
		return "the password is empty"
	case reference.MatchString(p.entry):
		return `a reference is not resolved in this file; if it is part of the password, write \u0024 for its $`
	case p.loneBackslash || p.continued:
		return `a backslash would be lost; write \\ for each`
	case quotedValue.MatchString(parts[2]) || quotedValue.MatchString(p.key):
		return `quotes would be part of the name or the password: remove them, or write \" if a password begins so`
	case strings.ContainsAny(p.entry, "\u00A0\u200B\uFEFF") || !norm.NFC.IsNormalString(p.entry):
		return `it has a no-break space, an invisible character or a separate accent, which is not what a person would type: type it again, or write it as \uXXXX`
	case trailingComment.MatchString(parts[1]):
		return `a comment must have a line of its own; if it is part of the password, write \u0023 for a #, or \ before the space`
	}
	return ""
}

// ReadJAAS reads the file that KAFKA_OPTS names. Its path is empty if there is none.
func (s *source) ReadJAAS() (path string, sections map[string][]jaas.Module, err error) {
	properties := s.env.systemProperties()
	path = strings.TrimPrefix(strings.TrimPrefix(properties["java.security.auth.login.config"], "="), "file:")
	if path == "" {
		return "", nil, nil
	}
	text, err := s.readText(path)
	if err != nil {
		return path, nil, fmt.Errorf("the JAAS file that KAFKA_OPTS names cannot be read: %w", err)
	}
	if sections, err = jaas.ParseFile(text, properties); err != nil {
		return path, nil, fmt.Errorf("the JAAS file %s, %w", path, err)
	}
	return path, sections, nil
}
