package controllercore

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"unicode/utf8"

	"github.com/brokerkit/brokerkit"
)

// Clients' quotas.
//
// The controller only stores them. Every broker holds them all, is sent those that change, and
// enforces them by itself. A name may be any text, so the key of a record is a hash of its entity.
// quotas_mirror.go has the keys in Kafka's layout.
const (
	// QuotasFormat is the first format in which every broker enforces quotas.
	QuotasFormat = 2
	// MaxQuotaEntities counts the entities that have at least one quota.
	MaxQuotaEntities = 20_000

	maxQuotaNameBytes = 1024
)

// EntityQuotas is all the quotas of one entity.
type EntityQuotas struct {
	Entity brokerkit.QuotaEntity `json:"entity"`
	Quotas brokerkit.Quotas      `json:"quotas,omitempty"`
}

// QuotaChange changes some of an entity's quotas, all or none.
type QuotaChange struct {
	Entity brokerkit.QuotaEntity `json:"entity"`
	Set    brokerkit.Quotas      `json:"set,omitempty"`
	Remove []brokerkit.QuotaKind `json:"remove,omitempty"`
}

type quotasDoc struct {
	Version int `json:"version"`
	EntityQuotas
}

func quotasKey(e brokerkit.QuotaEntity) string {
	return fmt.Sprintf("%s/%.16x", quotasStateDir, sha256.Sum256(encode(e)))
}

// RefuseQuotas returns the error for changing quotas in a cluster whose format is too low, or else nil.
func RefuseQuotas(format int) error {
	if format >= QuotasFormat {
		return nil
	}
	return needFormat("changing a quota", QuotasFormat, format)
}

// CheckQuotaChange returns why a change is invalid in any cluster, or nil.
func CheckQuotaChange(change QuotaChange) error {
	if err := checkQuotaEntity(change.Entity); err != nil {
		return err
	}
	for _, kind := range sortedKeys(change.Set) {
		if err := checkQuota(change.Entity, kind, change.Set[kind]); err != nil {
			return err
		}
	}
	for _, kind := range change.Remove {
		if _, set := change.Set[kind]; set {
			return refusef(ErrInvalidRequest, "%s is both set and removed", kind)
		}
	}
	return nil
}

func checkQuotaEntity(e brokerkit.QuotaEntity) error {
	for _, name := range []string{e.User, e.ClientID, e.IP} {
		if len(name) > maxQuotaNameBytes || !utf8.ValidString(name) {
			return refusef(ErrInvalidRequest, "a name that has quotas must be in UTF-8, of at most %d bytes", maxQuotaNameBytes)
		}
	}
	switch {
	case e == brokerkit.QuotaEntity{}:
		return refusef(ErrInvalidRequest, "a quota needs a user, a client id or an address")
	case e.IP == "":
		return nil
	case e.User != "" || e.ClientID != "":
		return refusef(ErrInvalidRequest, "a quota for an address cannot name a user or a client id too")
	case e.IP == brokerkit.QuotaDefault:
		return nil
	}
	addr, err := netip.ParseAddr(e.IP)
	if err != nil {
		return refusef(ErrInvalidRequest, "%q is not an IP address, and host names are not resolved", e.IP)
	}
	if usual := addr.Unmap().WithZone("").String(); usual != e.IP {
		return refusef(ErrInvalidRequest, "the address %q must be written as %s", e.IP, usual)
	}
	return nil
}

func checkQuota(e brokerkit.QuotaEntity, kind brokerkit.QuotaKind, value float64) error {
	kinds := []brokerkit.QuotaKind{brokerkit.ProducerByteRate, brokerkit.ConsumerByteRate, brokerkit.RequestPercentage, brokerkit.ControllerMutationRate}
	if e.IP != "" {
		kinds = []brokerkit.QuotaKind{brokerkit.ConnectionCreationRate}
	}
	most := float64(math.MaxInt64)
	if kind == brokerkit.ConnectionCreationRate {
		most = math.MaxInt32
	}
	isFraction := kind == brokerkit.RequestPercentage || kind == brokerkit.ControllerMutationRate
	switch {
	case !slices.Contains(kinds, kind):
		return refusef(ErrInvalidRequest, "%s can have no quota %.64q, but only %v", e, kind, kinds)
	case value <= 0 || math.IsNaN(value) || math.IsInf(value, 0):
		return refusef(ErrInvalidRequest, "%s is %v, and must be a number above 0", kind, value)
	case !isFraction && (value != math.Trunc(value) || value > most):
		return refusef(ErrInvalidRequest, "%s is %v, and must be a whole number up to %.0f", kind, value, most)
	}
	return nil
}

// AlterQuotas makes each change that it can, in order.
func (c *Core) AlterQuotas(changes []QuotaChange, validateOnly bool) []error {
	errs := make([]error, len(changes))
	for i, change := range changes {
		quotas := brokerkit.Quotas{}
		maps.Copy(quotas, c.quotas[change.Entity])
		maps.Copy(quotas, change.Set)
		for _, kind := range change.Remove {
			delete(quotas, kind)
		}
		errs[i] = c.checkQuotas(change, quotas)
		if errs[i] == nil && !validateOnly {
			c.setQuotas(change.Entity, quotas, alteredByCall)
		}
	}
	return errs
}

// checkQuotas checks a change, after which its entity would have these quotas.
func (c *Core) checkQuotas(change QuotaChange, quotas brokerkit.Quotas) error {
	if err := RefuseQuotas(c.cfg.Format); err != nil {
		return err
	}
	if err := CheckQuotaChange(change); err != nil {
		return err
	}
	if len(quotas) > 0 && c.quotas[change.Entity] == nil && len(c.quotas) >= MaxQuotaEntities {
		return refusef(ErrLimit, "%d users, client ids and addresses have quotas, which is the limit: remove some, or use a default", MaxQuotaEntities)
	}
	return nil
}

func (c *Core) setQuotas(e brokerkit.QuotaEntity, quotas brokerkit.Quotas, how recordChange) {
	if maps.Equal(c.quotas[e], quotas) {
		return
	}
	c.putQuotas(e, quotas)
	c.dirty.quotas[e] = max(c.dirty.quotas[e], how)
	c.log.Info("quotas changed", "entity", e.String(), "quotas", quotas)
}

func (c *Core) putQuotas(e brokerkit.QuotaEntity, quotas brokerkit.Quotas) {
	if c.quotas[e] != nil {
		delete(c.quotas, e)
		c.quotaEntitiesByUser[e.User]--
	}
	if len(quotas) > 0 {
		c.quotas[e] = quotas
		c.quotaEntitiesByUser[e.User]++
	}
	if c.quotaEntitiesByUser[e.User] == 0 {
		delete(c.quotaEntitiesByUser, e.User)
	}
}

func (c *Core) loadQuotas(key string, value []byte) error {
	var doc quotasDoc
	if err := decode(value, stateVersion, &doc); err != nil {
		return err
	}
	if own := quotasKey(doc.Entity); key != own {
		return fmt.Errorf("the quotas in it belong at %s", own)
	}
	if err := CheckQuotaChange(QuotaChange{Entity: doc.Entity, Set: doc.Quotas}); err != nil {
		return err
	}
	c.putQuotas(doc.Entity, doc.Quotas)
	c.dirty.quotaMirrors[watchedEntity(doc.Entity)] = true
	return nil
}

func sortedEntities[V any](m map[brokerkit.QuotaEntity]V) []brokerkit.QuotaEntity {
	return slices.SortedFunc(maps.Keys(m), brokerkit.QuotaEntity.Compare)
}

func (c *Core) flushQuotas(s *Step) {
	for _, e := range sortedEntities(c.dirty.quotas) {
		writes := []Write{{Key: quotasKey(e)}}
		if quotas := c.quotas[e]; quotas != nil {
			writes[0].Value = encode(quotasDoc{stateVersion, EntityQuotas{e, quotas}})
		}
		if c.dirty.quotas[e] == alteredByCall {
			writes = append(writes, c.overwriteQuotaMirrors(e)...)
		}
		s.write(writes...)
	}
}

// quotaChanges returns [Delta.Quotas].
func (c *Core) quotaChanges(full bool) []EntityQuotas {
	if full {
		return listQuotas(c.quotas, sortedEntities(c.quotas))
	}
	return listQuotas(c.quotas, sortedEntities(c.dirty.quotas))
}

func listQuotas(all map[brokerkit.QuotaEntity]brokerkit.Quotas, entities []brokerkit.QuotaEntity) (list []EntityQuotas) {
	for _, e := range entities {
		list = append(list, EntityQuotas{e, all[e]})
	}
	return list
}

// withQuotaChanges returns what old becomes, and leaves old as it is.
func withQuotaChanges(old map[brokerkit.QuotaEntity]brokerkit.Quotas, changes []EntityQuotas) map[brokerkit.QuotaEntity]brokerkit.Quotas {
	byEntity := make(map[brokerkit.QuotaEntity]brokerkit.Quotas, len(changes))
	for _, change := range changes {
		byEntity[change.Entity] = change.Quotas
	}
	return withChanges(old, byEntity, func(q brokerkit.Quotas) bool { return len(q) == 0 })
}
