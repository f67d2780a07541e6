package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// An environment holds variables by name. Those that begin KAFKA_ are settings, as in Kafka's image.
type environment map[string]string

func ownEnvironment() environment {
	env := environment{}
	for _, pair := range os.Environ() {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	return env
}

// notSettings matches the variables that are for Java or Kafka's scripts, for Kafka's clients, or
// that Kubernetes sets for a service named kafka.
var notSettings = regexp.MustCompile(`^KAFKA_(VERSION|HOME|DEBUG|OPTS|\w+_OPTS|(TOOLS_)?LOG4J_\w+|JMX_\w+|` +
	`SASL_(USERNAME|PASSWORD|MECHANISMS?)|SSL_(CA|CERTIFICATE|KEY)_LOCATION|` +
	`(\w+_)?SERVICE_(HOST|PORT\w*)|(\w+_)?PORT_\d+_(TCP|UDP)\w*)$`)

// settingOf returns the name that a variable stands for: _ for a dot, __ for _, and ___ for a dash.
var settingOf = strings.NewReplacer("___", "-", "__", "_", "_", ".").Replace

// secretsDir is where Kafka's image looks for the files of [secretFiles].
var secretsDir = "/etc/kafka/secrets"

// secretFiles maps each variable that names a file in secretsDir to the setting that it gives.
var secretFiles = map[string]string{
	"KAFKA_SSL_KEYSTORE_FILENAME":      "ssl.keystore.location",
	"KAFKA_SSL_KEYSTORE_CREDENTIALS":   "ssl.keystore.password",
	"KAFKA_SSL_KEY_CREDENTIALS":        "ssl.key.password",
	"KAFKA_SSL_TRUSTSTORE_FILENAME":    "ssl.truststore.location",
	"KAFKA_SSL_TRUSTSTORE_CREDENTIALS": "ssl.truststore.password",
}

// advertisedHost matches the host of one entry of advertised.listeners.
var advertisedHost = regexp.MustCompile(`://(\[[^\]]*\]|[^:,]*):`)

func (s *source) addEnvironment() error {
	var all []property
	for _, variable := range slices.Sorted(maps.Keys(s.env)) {
		rest, isOurs := strings.CutPrefix(variable, "KAFKA_")
		isServiceLink := strings.HasSuffix(variable, "_PORT") && strings.HasPrefix(s.env[variable], "tcp://")
		if !isOurs || rest == "" || notSettings.MatchString(variable) || isServiceLink {
			continue
		}
		p, err := s.propertyOf(variable, settingOf(strings.ToLower(rest)))
		if err != nil {
			return err
		}
		all = append(all, p)
	}
	for _, p := range all {
		s.override(p.key)
	}
	for _, p := range all {
		s.given[p.key] = p
	}
	// If the environment gives only advertised.listeners, listen on the same ports of every interface.
	if p := s.given["advertised.listeners"]; p.variable != "" && s.Peek("listeners") == "" {
		p.key = "listeners"
		p.value = advertisedHost.ReplaceAllString(p.value, "://0.0.0.0:")
		s.given[p.key] = p
	}
	return nil
}

func (s *source) propertyOf(variable, name string) (p property, err error) {
	if name, ok := secretFiles[variable]; ok {
		p = property{key: name, value: filepath.Join(secretsDir, s.env[variable]), variable: variable}
		if strings.HasSuffix(variable, "_CREDENTIALS") {
			p.value, err = s.readText(p.value)
		}
		if err != nil {
			return p, fmt.Errorf("%s: %w", p.where(), err)
		}
		p.value = strings.TrimSpace(p.value)
		return p, nil
	}
	// Kafka's image writes each variable into a properties file, so a value has the same escapes. A value
	// of several lines is made one entry, by continuing each line into the next.
	lines := strings.Split(strings.TrimSpace(strings.ReplaceAll(s.env[variable], "\r\n", "\n")), "\n")
	for i, line := range lines[:len(lines)-1] {
		if !endsInBackslash(line) {
			lines[i] = line + `\n\`
		}
	}
	parsed, err := parseProperties("value="+strings.Join(lines, "\n"), property{variable: variable})
	if err != nil {
		return p, err
	}
	parsed[0].key = name
	parsed[0].line = 0
	return parsed[0], nil
}

// systemProperties returns each -DNAME=VALUE of KAFKA_OPTS.
func (e environment) systemProperties() map[string]string {
	properties := map[string]string{}
	for option := range strings.FieldsSeq(e["KAFKA_OPTS"]) {
		if definition, ok := strings.CutPrefix(strings.Trim(option, `"'`), "-D"); ok {
			name, value, _ := strings.Cut(definition, "=")
			properties[name] = strings.Trim(value, `"'`)
		}
	}
	return properties
}
