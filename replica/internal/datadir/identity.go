package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// IdentityFile is Kafka's meta.properties, with keys added for our format and a checksum.
const IdentityFile = formats.DirectoryFile

// ErrForeign means that the directory belongs to another broker or cluster, or is in a later format.
var ErrForeign = errors.New("foreign data directory")

// CheckIdentity returns an error if the broker may not use the directory. It writes nothing.
func CheckIdentity(disk vfs.FS, dir string, broker brokerkit.BrokerID) error {
	_, err := readIdentity(disk, dir, broker)
	return err
}

// Identity says whose data the directory holds.
func (d *Dir) Identity() brokerkit.DirectoryIdentity { return *d.identity.Load() }

// readIdentity returns nil for a directory that no broker has claimed, and an error for one that
// this broker may not use.
func readIdentity(disk vfs.FS, dir string, broker brokerkit.BrokerID) (*brokerkit.DirectoryIdentity, error) {
	name := filepath.Join(dir, IdentityFile)
	text, err := vfs.ReadFile(disk, name)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := disk.Stat(filepath.Join(dir, CatalogFile)); err == nil {
			return nil, fmt.Errorf("%s is missing from a directory that has been used: restore it, or start with an empty directory", name)
		}
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	format := formats.OfDirectory(text)
	if format == 0 {
		return nil, fmt.Errorf("%w: %s has no %s: it is damaged, or another program wrote it", ErrForeign, name, formats.DirectoryKey)
	}
	if err := formats.Supported().Check(dir, format); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrForeign, err)
	}
	text, integrity := formats.CheckText(text)
	if integrity == formats.Mismatched {
		return nil, fmt.Errorf("%s does not match its checksum: if it is damaged, restore it or start with an empty directory; %s", name, EditHint)
	}
	values := parseFields(text, "=")
	owner, err := strconv.ParseInt(values["node.id"], 10, 32)
	if err != nil || values["directory.id"] == "" {
		return nil, fmt.Errorf("%s is damaged: it needs both node.id and directory.id", name)
	}
	if brokerkit.BrokerID(owner) != broker {
		err := fmt.Errorf("%w: %s belongs to broker %d, and this is broker %d", ErrForeign, dir, owner, broker)
		if integrity == formats.Corrected {
			err = fmt.Errorf("%w: a change of one byte in %s was taken for damage; %s", err, name, EditHint)
		}
		return nil, err
	}
	return &brokerkit.DirectoryIdentity{ClusterID: values["cluster.id"], DirectoryID: values["directory.id"]}, nil
}

// loadIdentity reads whose the locked directory is, and claims it if it is nobody's.
func (d *Dir) loadIdentity() error {
	id, err := readIdentity(d.FS, d.Path, d.broker)
	if err != nil {
		return err
	}
	if id == nil {
		// Directory ids have the same form as topic ids. Until it joins a cluster, any release may take it.
		return d.saveIdentity(brokerkit.DirectoryIdentity{DirectoryID: brokerkit.NewTopicID().String()}, formats.Supported().Min)
	}
	text, err := vfs.ReadFile(d.FS, filepath.Join(d.Path, IdentityFile))
	_, d.identityIntegrity = formats.CheckText(text)
	d.setFormat(formats.OfDirectory(text))
	d.identity.Store(id)
	return err
}

func (d *Dir) saveIdentity(id brokerkit.DirectoryIdentity, format int) error {
	text := fmt.Appendf(nil, "version=1\n%s=%d\nnode.id=%d\ndirectory.id=%s\n", formats.DirectoryKey, format, d.broker, id.DirectoryID)
	if id.ClusterID != "" {
		text = fmt.Appendf(text, "cluster.id=%s\n", id.ClusterID)
	}
	if err := vfs.ReplaceFile(d.FS, filepath.Join(d.Path, IdentityFile), formats.AddChecksum(text)); err != nil {
		return err
	}
	d.identity.Store(&id)
	d.identityIntegrity = formats.Intact
	d.setFormat(format)
	return nil
}

// firstFormatWithWAL is the format from which a release that has no write-ahead log refuses the directory.
const firstFormatWithWAL = 2

// setFormat takes the format that the identity file durably has.
func (d *Dir) setFormat(format int) {
	d.format.Store(int32(format))
	if d.wantsWAL && format >= firstFormatWithWAL {
		d.Pool.EnableWAL()
	}
}

// Join binds the directory to a cluster, or checks that it is bound to this one. It also
// marks the directory with the cluster's format, after which releases that lack that format
// refuse it. The mark is never lowered.
func (d *Dir) Join(clusterID string, format int) error {
	id := *d.identity.Load()
	format = max(format, int(d.format.Load()))
	if err := formats.Supported().Check("the cluster", format); err != nil {
		return err
	}
	switch {
	case clusterID == "" || strings.ContainsAny(clusterID, " \t\r\n"):
		return fmt.Errorf("cluster id %q is empty or holds white space", clusterID)
	case id.ClusterID == clusterID && format == int(d.format.Load()):
		d.rewriteIdentityIfDamaged()
		return nil
	case id.ClusterID == clusterID:
		return d.saveIdentity(id, format)
	case id.ClusterID != "":
		return fmt.Errorf("%w: %s belongs to cluster %s, and this is cluster %s", ErrForeign, d.Path, id.ClusterID, clusterID)
	}
	// The catalog goes first, so that a member of a cluster always has one.
	d.Catalog.dirty.Store(true)
	if err := d.Catalog.Save(); err != nil {
		return err
	}
	id.ClusterID = clusterID
	return d.saveIdentity(id, format)
}

// parseFields reads lines of a key, a separator and a value.
func parseFields(text []byte, separator string) map[string]string {
	values := map[string]string{}
	for line := range strings.Lines(string(text)) {
		if key, value, ok := strings.Cut(line, separator); ok {
			values[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
	}
	return values
}

// EditHint ends each message about a meta.properties that does not match its checksum.
const EditHint = "to edit it by hand, remove its " + formats.ChecksumKey + " line too"

// rewriteIdentityIfDamaged writes meta.properties again if it was damaged or had no checksum. It waits for
// the first update, since a broker that refuses its store must leave the directory untouched.
func (d *Dir) rewriteIdentityIfDamaged() {
	integrity := d.identityIntegrity
	if integrity == formats.Intact {
		return
	}
	d.identityIntegrity = formats.Intact
	name := filepath.Join(d.Path, IdentityFile)
	if integrity == formats.Corrected {
		d.logger.Warn("corrected one damaged byte of a file: "+EditHint, "file", name)
	}
	if err := d.saveIdentity(*d.identity.Load(), int(d.format.Load())); err != nil {
		d.logger.Warn("could not write a file again with its checksum", "file", name, "err", err)
	}
}
