package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/btree"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// CatalogFile is text: a line "NAME TOPIC-ID HIGH-WATERMARK" for each log, then a
// line "crc32 HEX" that covers the others.
const CatalogFile = "replicas"

// Catalog lists the logs that the directory has created, which is the only way to tell a log that
// has gone missing from one that is new. A log is listed durably before it takes any part in
// replication. The catalog also keeps each log's high watermark, which is saved only now and then
// and so may be old.
type Catalog struct {
	fs   vfs.FS
	path string
	// dirty is set while the file is out of date.
	dirty atomic.Bool

	// mu is held while saving, so that an older list never replaces a newer one.
	mu sync.Mutex
	// lines is in order of name. Every new topic saves them all, so that must be cheap.
	lines *btree.BTreeG[catalogLine]
	// incomplete is set if the file was lost. Until a full update has named every replica, any log
	// that is not on disk may have been lost too.
	incomplete bool
}

// Entry is what the catalog knows of one log. Its partition keeps it, and sets the watermark
// without the catalog's lock.
type Entry struct {
	TopicID   brokerkit.TopicID
	watermark atomic.Int64
}

// Watermark returns the high watermark that was last set, or else the one that the file held.
func (e *Entry) Watermark() int64 { return e.watermark.Load() }

type catalogLine struct {
	*Entry
	name string
	// prefix is the text before the watermark.
	prefix string
}

func newCatalogLine(name string, e *Entry) catalogLine {
	return catalogLine{e, name, name + " " + e.TopicID.String() + " "}
}

func newCatalogLines() *btree.BTreeG[catalogLine] {
	return btree.NewG(32, func(a, b catalogLine) bool { return a.name < b.name })
}

const checksumLineLength = len("crc32 00000000\n")

var errCatalogDamaged = errors.New("checksum or layout is wrong")

func parseCatalog(text []byte) (*btree.BTreeG[catalogLine], error) {
	if len(text) < checksumLineLength {
		return nil, errCatalogDamaged
	}
	body := text[:len(text)-checksumLineLength]
	if !bytes.Equal(text[len(body):], appendChecksum(nil, body)) {
		return nil, errCatalogDamaged
	}
	lines := newCatalogLines()
	for line := range strings.Lines(string(body)) {
		fields := strings.Fields(line)
		if len(fields) != 3 {
			return nil, errCatalogDamaged
		}
		e := new(Entry)
		watermark, err := strconv.ParseInt(fields[2], 10, 64)
		if err != nil || e.TopicID.UnmarshalText([]byte(fields[1])) != nil {
			return nil, errCatalogDamaged
		}
		e.watermark.Store(watermark)
		lines.ReplaceOrInsert(newCatalogLine(fields[0], e))
	}
	return lines, nil
}

func appendChecksum(dst, body []byte) []byte {
	return fmt.Appendf(dst, "crc32 %08x\n", crc32.ChecksumIEEE(body))
}

// Save makes the list durable, if it has changed.
func (c *Catalog) Save() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.incomplete || !c.dirty.Swap(false) {
		return nil
	}
	const usualLine = 64
	text := make([]byte, 0, usualLine*c.lines.Len())
	c.lines.Ascend(func(l catalogLine) bool {
		text = append(strconv.AppendInt(append(text, l.prefix...), l.watermark.Load(), 10), '\n')
		return true
	})
	err := vfs.ReplaceFile(c.fs, c.path, appendChecksum(text, text))
	if err != nil {
		c.dirty.Store(true)
	}
	return err
}

// Find returns a log's entry or nil. If complete is set, nil proves that the directory never had
// the log.
func (c *Catalog) Find(name string) (e *Entry, complete bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l, _ := c.lines.Get(catalogLine{name: name})
	return l.Entry, !c.incomplete
}

// Put lists a log, in place of any other of that name.
func (c *Catalog) Put(name string, e *Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old, _ := c.lines.ReplaceOrInsert(newCatalogLine(name, e)); old.Entry != e {
		c.dirty.Store(true)
	}
}

func (c *Catalog) drop(name string, id brokerkit.TopicID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if l, found := c.lines.Get(catalogLine{name: name}); found && l.TopicID == id {
		c.lines.Delete(l)
		c.dirty.Store(true)
	}
}

// MarkComplete notes that every replica of the broker has been listed.
func (c *Catalog) MarkComplete() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.incomplete {
		c.incomplete = false
		c.dirty.Store(true)
	}
}

// SetWatermark changes an entry in memory, for the next [Catalog.Save]. It takes no lock.
func (c *Catalog) SetWatermark(e *Entry, watermark int64) {
	if e.watermark.Swap(watermark) != watermark && !c.dirty.Load() {
		c.dirty.Store(true)
	}
}

// correctCatalog parses a catalog that has one byte wrong.
func correctCatalog(text []byte) (*btree.BTreeG[catalogLine], error) {
	if len(text) < checksumLineLength {
		return nil, errCatalogDamaged
	}
	body, last := text[:len(text)-checksumLineLength], text[len(text)-checksumLineLength:]
	bodies := [][]byte{body}
	if formats.Distance(last, appendChecksum(nil, body)) > 1 {
		sum, err := strconv.ParseUint(string(last[len("crc32 "):len(last)-1]), 16, 32)
		if err != nil {
			return nil, errCatalogDamaged
		}
		bodies = formats.Corrections(body, uint32(sum))
	}
	var sound []*btree.BTreeG[catalogLine]
	for _, body := range bodies {
		if lines, err := parseCatalog(append(body[:len(body):len(body)], appendChecksum(nil, body)...)); err == nil {
			sound = append(sound, lines)
		}
	}
	if len(sound) != 1 {
		return nil, errCatalogDamaged
	}
	return sound[0], nil
}

// loadCatalog reads the catalog. If a member of a cluster has none that can be read, it starts an
// incomplete one.
func (d *Dir) loadCatalog() error {
	c := &d.Catalog
	c.fs, c.path = d.FS, filepath.Join(d.Path, CatalogFile)
	text, err := vfs.ReadFile(d.FS, c.path)
	if err == nil {
		c.lines, err = parseCatalog(text)
	}
	if errors.Is(err, errCatalogDamaged) {
		c.lines, err = correctCatalog(text)
		if err == nil {
			c.dirty.Store(true)
			d.logger.Warn("corrected one damaged byte of a file", "file", c.path)
		}
	}
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errCatalogDamaged) {
		return err
	}
	c.lines = newCatalogLines()
	c.incomplete = d.identity.Load().ClusterID != ""
	if c.incomplete {
		d.logger.Warn("rebuilding the list of logs: any that is not on disk will count as lost", "file", c.path, "err", err)
	}
	return nil
}
