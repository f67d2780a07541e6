package replica

import (
	"fmt"
	"path/filepath"
	"strconv"

	"github.com/google/btree"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/formats"
)

// No other file repeats all that meta.properties and the catalog say, so one damaged byte
// in either is corrected from its checksum. A label has no checksum, and is held to the catalog.

// editHint follows whatever is said of a meta.properties that does not match its checksum.
const editHint = "to edit it by hand, remove its " + formats.ChecksumKey + " line too"

// mendIdentity writes meta.properties again if it was damaged or had no checksum. It waits for
// the first update, since a broker that refuses its store must leave the directory untouched.
func (d *directory) mendIdentity() {
	integrity := d.identityIntegrity
	if integrity == formats.Intact {
		return
	}
	d.identityIntegrity = formats.Intact
	name := filepath.Join(d.path, identityFile)
	if integrity == formats.Corrected {
		d.logger.Warn("corrected one damaged byte of a file: "+editHint, "file", name)
	}
	if err := d.saveIdentity(*d.identity.Load(), int(d.format.Load())); err != nil {
		d.logger.Warn("could not write a file again with its checksum", "file", name, "err", err)
	}
}

// correctCatalog parses a catalog that has one byte wrong.
func correctCatalog(text []byte) (*btree.BTreeG[catalogLine], error) {
	if len(text) < catalogSumLength {
		return nil, errCatalogDamaged
	}
	body, last := text[:len(text)-catalogSumLength], text[len(text)-catalogSumLength:]
	bodies := [][]byte{body}
	if formats.Distance(last, appendSum(nil, body)) > 1 {
		sum, err := strconv.ParseUint(string(last[len("crc32 "):len(last)-1]), 16, 32)
		if err != nil {
			return nil, errCatalogDamaged
		}
		bodies = formats.Corrections(body, uint32(sum))
	}
	var sound []*btree.BTreeG[catalogLine]
	for _, body := range bodies {
		if lines, err := parseCatalog(append(body[:len(body):len(body)], appendSum(nil, body)...)); err == nil {
			sound = append(sound, lines)
		}
	}
	if len(sound) != 1 {
		return nil, errCatalogDamaged
	}
	return sound[0], nil
}

func labelText(id brokerkit.TopicID) []byte {
	return fmt.Appendf(nil, "version: 0\ntopic_id: %s", id)
}

// isDamagedLabel reports whether a label is nearly that of a topic. Ids are random, so
// another topic's differs in almost all of its 22 characters.
func isDamagedLabel(text []byte, id brokerkit.TopicID) bool {
	const mostDamagedBytes = 4
	distance := formats.Distance(text, labelText(id))
	return 0 < distance && distance <= mostDamagedBytes
}
