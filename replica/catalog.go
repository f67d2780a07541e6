package replica

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/btree"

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
	mu sync.Mutex
	// lines is in order of name. Every new topic saves them all, so that must be cheap.
	lines *btree.BTreeG[catalogLine]
	// incomplete is set if the file was lost. Until a full update has named every
	// replica, any log that is not on disk may have been.
	incomplete bool
}

type catalogEntry struct {
	topicID   brokerkit.TopicID
	watermark atomic.Int64
}

type catalogLine struct {
	*catalogEntry
	name string
	// head is the text before the watermark.
	head string
}

func newCatalogLine(name string, e *catalogEntry) catalogLine {
	return catalogLine{e, name, name + " " + e.topicID.String() + " "}
}

func newCatalogLines() *btree.BTreeG[catalogLine] {
	return btree.NewG(32, func(a, b catalogLine) bool { return a.name < b.name })
}

const catalogSumLength = len("crc32 00000000\n")

var errCatalogDamaged = errors.New("checksum or layout is wrong")

func parseCatalog(text []byte) (*btree.BTreeG[catalogLine], error) {
	if len(text) < catalogSumLength {
		return nil, errCatalogDamaged
	}
	body := text[:len(text)-catalogSumLength]
	if !bytes.Equal(text[len(body):], appendSum(nil, body)) {
		return nil, errCatalogDamaged
	}
	lines := newCatalogLines()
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
		lines.ReplaceOrInsert(newCatalogLine(fields[0], e))
	}
	return lines, nil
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
	const usualLine = 64
	text := make([]byte, 0, usualLine*c.lines.Len())
	c.lines.Ascend(func(l catalogLine) bool {
		text = append(strconv.AppendInt(append(text, l.head...), l.watermark.Load(), 10), '\n')
		return true
	})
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
	l, _ := c.lines.Get(catalogLine{name: name})
	return l.catalogEntry, !c.incomplete
}

// put lists a log, in place of any other of that name.
func (c *catalog) put(name string, e *catalogEntry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old, _ := c.lines.ReplaceOrInsert(newCatalogLine(name, e)); old.catalogEntry != e {
		c.changed.Store(true)
	}
}

func (c *catalog) drop(name string, id brokerkit.TopicID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l, found := c.lines.Get(catalogLine{name: name}); found && l.topicID == id {
		c.lines.Delete(l)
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
