package controllercore

import (
	"fmt"
	"net/url"
	"path"
	"strconv"

	"github.com/brokerkit/brokerkit"
)

// Quotas in Kafka's layout.
//
// The key of a user, a client id or an address is an operator key. That of one user's client id,
// /config/users/U/clients/C, lies deeper than a watch reaches, so it is only a copy. Deleting a key
// deletes those below it, so a user's key stays for as long as any of its client ids has quotas.

// watchedEntity returns the entity whose operator key is, or lies above, the mirror of e.
func watchedEntity(e brokerkit.QuotaEntity) brokerkit.QuotaEntity {
	if e.User != "" {
		e.ClientID = ""
	}
	return e
}

// quotaMirrorKey returns the key of an entity's mirror. It has none if a name is too long.
func quotaMirrorKey(e brokerkit.QuotaEntity) (key string, ok bool) {
	ok = true
	escape := func(name string) string {
		if name != brokerkit.QuotaDefault {
			name = escapeName(name)
		}
		ok = ok && len(name) <= maxMirrorNameBytes
		return name
	}
	switch {
	case e.IP != "":
		key = IPConfigDir + "/" + escape(e.IP)
	case e.User == "":
		key = ClientConfigDir + "/" + escape(e.ClientID)
	case e.ClientID == "":
		key = UserConfigDir + "/" + escape(e.User)
	default:
		key = UserConfigDir + "/" + escape(e.User) + "/clients/" + escape(e.ClientID)
	}
	return key, ok
}

// parseQuotaMirrorKey accepts only what quotaMirrorKey gives, so that no two keys name one entity.
func parseQuotaMirrorKey(key string) (e brokerkit.QuotaEntity, err error) {
	name, err := url.PathUnescape(path.Base(key))
	switch path.Dir(key) {
	case UserConfigDir:
		e.User = name
	case ClientConfigDir:
		e.ClientID = name
	default:
		e.IP = name
	}
	if own, ok := quotaMirrorKey(e); err != nil || !ok || own != key {
		return e, fmt.Errorf("it must be named %s, or by a name in at most %d bytes, with %%XX for each byte but letters, digits, '.', '_' and '-'",
			brokerkit.QuotaDefault, maxMirrorNameBytes)
	}
	return e, nil
}

// quotaMirror returns the value of an entity's mirror, which is nil if there is to be none.
func (c *Core) quotaMirror(e brokerkit.QuotaEntity) []byte {
	hasKeysBelow := e.User != "" && e.ClientID == "" && c.quotaEntitiesByUser[e.User] > 0
	if c.quotas[e] == nil && !hasKeysBelow {
		return nil
	}
	values := map[string]string{}
	for kind, value := range c.quotas[e] {
		values[string(kind)] = strconv.FormatFloat(value, 'f', -1, 64)
	}
	return encodeSettings(values)
}

// overwriteQuotaMirrors returns the writes that bring the mirrors in line with a change to e.
func (c *Core) overwriteQuotaMirrors(e brokerkit.QuotaEntity) []Write {
	watched := watchedEntity(e)
	key, ok := quotaMirrorKey(watched)
	if !ok {
		return nil
	}
	mirror := c.quotaMirror(watched)
	c.recordOperatorKey(key, mirror)
	writes := []Write{{key, mirror}}
	if below, ok := quotaMirrorKey(e); ok && e != watched && mirror != nil {
		writes = append(writes, Write{below, c.quotaMirror(e)})
	}
	return writes
}

func (c *Core) handleQuotaKey(key string, value []byte) error {
	e, err := parseQuotaMirrorKey(key)
	if err == nil && c.quotaMirror(e) != nil {
		c.dirty.quotaMirrors[e] = true
	}
	if len(value) == 0 {
		return nil
	}
	if err != nil {
		return err
	}
	quotas, err := decodeQuotaMirror(value)
	if err == nil {
		err = c.checkQuotas(QuotaChange{Entity: e, Set: quotas}, quotas)
	}
	if err == nil {
		c.setQuotas(e, quotas, recordOnly)
		c.dirty.quotaMirrors[e] = true
	}
	return err
}

func decodeQuotaMirror(value []byte) (brokerkit.Quotas, error) {
	values, err := decodeSettings(value)
	if err != nil {
		return nil, err
	}
	quotas := brokerkit.Quotas{}
	for _, name := range sortedKeys(values) {
		if quotas[brokerkit.QuotaKind(name)], err = strconv.ParseFloat(values[name], 64); err != nil {
			return nil, fmt.Errorf("%.64q is %.64q, which is not a number", name, values[name])
		}
	}
	return quotas, nil
}

// unwatchedQuotaMirrors returns the mirrors that are not children of the [LoadedDirs], given those.
func unwatchedQuotaMirrors(keys map[string][]byte) (mirrors []string) {
	for key, value := range keys {
		var doc quotasDoc
		if path.Dir(key) != quotasStateDir || decode(value, stateVersion, &doc) != nil || doc.Entity == watchedEntity(doc.Entity) {
			continue
		}
		if mirror, ok := quotaMirrorKey(doc.Entity); ok {
			mirrors = append(mirrors, mirror)
		}
	}
	return mirrors
}
