package replica

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// catalogFile is text: a line "NAME TOPIC-ID HIGH-WATERMARK" for each log, then a
// line "crc32 HEX" that covers the others.
const catalogFile = "replicas"

// catalog lists the logs that the directory has created, which is the only way to
// tell a log that has gone missing from one that is new. A log is listed durably
// before it takes any part in replication. Watermarks ride along, and may be old.
type catalog struct {
	fs   vfs.FS
	path string
	// changed is set while the file is out of date.
	changed atomic.Bool

	// mu is held while saving, so that an older list never replaces a newer one.
	mu      sync.Mutex
	entries map[string]*catalogEntry
	// incomplete is set if the file was lost. Until a full update has named every
	// replica, any log that is not on disk may have been.
	incomplete bool
}

type catalogEntry struct {
	topicID   brokerkit.TopicID
	watermark atomic.Int64
}

var errCatalogDamaged = errors.New("checksum or layout is wrong")

func parseCatalog(text []byte) (map[string]*catalogEntry, error) {
	const sumLen = len("crc32 00000000\n")
	if len(text) < sumLen {
		return nil, errCatalogDamaged
	}
	body := text[:len(text)-sumLen]
	if !bytes.Equal(text[len(body):], appendSum(nil, body)) {
		return nil, errCatalogDamaged
	}
	entries := map[string]*catalogEntry{}
	for line := range strings.Lines(string(body)) {
		fields := strings.Fields(line)
		if len(fields) != 3 {
			return nil, errCatalogDamaged
		}
		e := new(catalogEntry)
		watermark, err := strconv.ParseInt(fields[2], 10, 64)
		if err != nil || e.topicID.UnmarshalText([]byte(fields[1])) != nil {
			return nil, errCatalogDamaged
		}
		e.watermark.Store(watermark)
		entries[fields[0]] = e
	}
	return entries, nil
}

func appendSum(dst, body []byte) []byte {
	return fmt.Appendf(dst, "crc32 %08x\n", crc32.ChecksumIEEE(body))
}

// save makes the list durable, if it has changed.
func (c *catalog) save() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.incomplete || !c.changed.Swap(false) {
		return nil
	}
	var text []byte
	for _, name := range slices.Sorted(maps.Keys(c.entries)) {
		e := c.entries[name]
		text = fmt.Appendf(text, "%s %s %d\n", name, e.topicID, e.watermark.Load())
	}
	err := vfs.ReplaceFile(c.fs, c.path, appendSum(text, text))
	if err != nil {
		c.changed.Store(true)
	}
	return err
}

// find returns a log's entry or nil, and whether nil proves that there never was one.
func (c *catalog) find(name string) (e *catalogEntry, complete bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries[name], !c.incomplete
}

// put lists a log, in place of any other of that name.
func (c *catalog) put(name string, e *catalogEntry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[name] != e {
		c.entries[name] = e
		c.changed.Store(true)
	}
}

func (c *catalog) drop(name string, id brokerkit.TopicID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.entries[name]; e != nil && e.topicID == id {
		delete(c.entries, name)
		c.changed.Store(true)
	}
}

// markComplete notes that every replica of the broker has been listed.
func (c *catalog) markComplete() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.incomplete {
		c.incomplete = false
		c.changed.Store(true)
	}
}

func (c *catalog) setWatermark(e *catalogEntry, watermark int64) {
	if e.watermark.Swap(watermark) != watermark && !c.changed.Load() {
		c.changed.Store(true)
	}
}
