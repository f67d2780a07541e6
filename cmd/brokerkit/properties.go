package main

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
)

// readProperties adds the settings in a Java properties file to values.
func readProperties(path string, values map[string]string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if bytes.IndexByte(text, 0) >= 0 {
		return fmt.Errorf("%s is not text in UTF-8 or ISO 8859-1; if it is UTF-16, save it as UTF-8", path)
	}
	text = bytes.TrimPrefix(text, []byte("\uFEFF"))
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	if !utf8.Valid(text) {
		loader.Encoding = properties.ISO_8859_1
	}
	parsed, err := loader.LoadBytes(text)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for key, value := range parsed.Map() {
		values[key] = strings.TrimSpace(value) // as Kafka does
	}
	return nil
}

// splitList splits a comma-separated setting.
func splitList(text string) (items []string) {
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}
