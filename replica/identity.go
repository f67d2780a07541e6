package replica

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/vfs"
)

const (
	// identityFile is Kafka's, with one more key for our format.
	identityFile = "meta.properties"
	formatKey    = "brokerkit.format"
	// format is the version of the data directory's layout.
	format = 1
)

// loadIdentity reads whose the directory is, and claims it if it is nobody's.
func (d *directory) loadIdentity() error {
	name := filepath.Join(d.path, identityFile)
	text, err := vfs.ReadFile(d.fs, name)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := d.fs.Stat(filepath.Join(d.path, catalogFile)); err == nil {
			return fmt.Errorf("%s is missing from a directory that has been used: restore it, or start with an empty directory", name)
		}
		// Directory ids have the same form as topic ids.
		return d.saveIdentity(brokerkit.Identity{DirectoryID: brokerkit.NewTopicID().String()})
	}
	if err != nil {
		return err
	}
	values := parseFields(text, "=")
	version, err := strconv.Atoi(values[formatKey])
	if err == nil && version > format {
		return fmt.Errorf("%w: %s has format %d, and this release reads only up to %d", ErrForeignDirectory, d.path, version, format)
	}
	if err != nil {
		return fmt.Errorf("%w: %s has no %s: it is damaged, or another program wrote it", ErrForeignDirectory, name, formatKey)
	}
	owner, err := strconv.ParseInt(values["node.id"], 10, 32)
	if err != nil || values["directory.id"] == "" {
		return fmt.Errorf("%s is damaged: it needs both node.id and directory.id", name)
	}
	if brokerkit.BrokerID(owner) != d.broker {
		return fmt.Errorf("%w: %s belongs to broker %d, and this is broker %d", ErrForeignDirectory, d.path, owner, d.broker)
	}
	d.identity.Store(&brokerkit.Identity{ClusterID: values["cluster.id"], DirectoryID: values["directory.id"]})
	return nil
}

func (d *directory) saveIdentity(id brokerkit.Identity) error {
	text := fmt.Appendf(nil, "version=1\n%s=%d\nnode.id=%d\ndirectory.id=%s\n", formatKey, format, d.broker, id.DirectoryID)
	if id.ClusterID != "" {
		text = fmt.Appendf(text, "cluster.id=%s\n", id.ClusterID)
	}
	if err := vfs.ReplaceFile(d.fs, filepath.Join(d.path, identityFile), text); err != nil {
		return err
	}
	d.identity.Store(&id)
	return nil
}

// join binds the directory to a cluster, or checks that it is bound to this one.
func (d *directory) join(clusterID string) error {
	id := *d.identity.Load()
	switch {
	case clusterID == "" || strings.ContainsAny(clusterID, " \t\r\n"):
		return fmt.Errorf("cluster id %q is empty or holds white space", clusterID)
	case id.ClusterID == clusterID:
		return nil
	case id.ClusterID != "":
		return fmt.Errorf("%w: %s belongs to cluster %s, and this is cluster %s", ErrForeignDirectory, d.path, id.ClusterID, clusterID)
	}
	// The catalog goes first, so that a member of a cluster always has one.
	d.catalog.changed.Store(true)
	if err := d.catalog.save(); err != nil {
		return err
	}
	id.ClusterID = clusterID
	return d.saveIdentity(id)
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
