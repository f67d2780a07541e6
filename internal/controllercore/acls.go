package controllercore

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"strings"
	"unicode/utf8"

	"github.com/brokerkit/brokerkit"
)

// Every broker holds all the rules, and is sent them all at each change.
const (
	MaxACLs = 20_000
	// maxACLText bounds the strings of one rule together.
	maxACLText = 2048
)

// accessFormat is the first format in which every broker enforces stored users and rules for
// subnets. A broker of an earlier release would ignore them, and so admit clients that such a rule
// denies.
const accessFormat = 2

func (c *Core) needAccessFormat(what string) error {
	return needFormat(what, accessFormat, c.cfg.Format)
}

func needFormat(what string, needed, has int) error {
	return refusef(ErrNeedsFormat, "%s needs format %d, and the cluster has format %d: upgrade every broker, and run `brokerkit store format raise STORE %[2]d`",
		what, needed, has)
}

type aclDoc struct {
	Version   int                    `json:"version"`
	Principal string                 `json:"principal"`
	Host      string                 `json:"host"`
	Operation brokerkit.Operation    `json:"operation"`
	Deny      bool                   `json:"deny"`
	Kind      brokerkit.ResourceKind `json:"resource_type"`
	Name      string                 `json:"resource_name"`
	Prefixed  bool                   `json:"prefixed"`
}

func encodeACL(a brokerkit.ACL) []byte {
	return encode(aclDoc{stateVersion, a.Principal, a.Host, a.Operation, a.Deny, a.Resource.Kind, a.Resource.Name, a.Prefixed})
}

// aclKey names a rule by its contents, so that adding it twice adds it once.
func aclKey(a brokerkit.ACL) string {
	identity := fmt.Appendf(nil, "%q %q %q %t %q %q %t", a.Principal, a.Host, a.Operation, a.Deny, a.Resource.Kind, a.Resource.Name, a.Prefixed)
	return fmt.Sprintf("%s/%.16x", aclStateDir, sha256.Sum256(identity))
}

func (c *Core) loadACL(key string, value []byte) error {
	var d aclDoc
	if err := decode(value, stateVersion, &d); err != nil {
		return err
	}
	a := brokerkit.ACL{
		Principal: d.Principal, Host: d.Host, Operation: d.Operation, Deny: d.Deny,
		Resource: brokerkit.Resource{Kind: d.Kind, Name: d.Name}, Prefixed: d.Prefixed,
	}
	c.acls[key] = a
	if key != aclKey(a) {
		return fmt.Errorf("the rule in it belongs at %s", aclKey(a))
	}
	return nil
}

// CheckACL returns the reason that a rule cannot be stored, if there is one.
func CheckACL(a brokerkit.ACL) error {
	text := strings.Join([]string{a.Principal, a.Host, string(a.Operation), string(a.Resource.Kind), a.Resource.Name}, " ")
	_, notAnAddress := netip.ParseAddr(a.Host)
	_, notASubnet := netip.ParsePrefix(a.Host)
	switch {
	case len(text) > maxACLText || !utf8.ValidString(text):
		return refusef(ErrInvalidRequest, "a rule must be UTF-8, and at most %d bytes", maxACLText)
	case !strings.Contains(a.Principal, ":"):
		return refusef(ErrInvalidRequest, "the principal %q is not TYPE:NAME, such as User:alice", a.Principal)
	case a.Host == "" || a.Operation == "" || a.Resource.Kind == "" || a.Resource.Name == "":
		return refusef(ErrInvalidRequest, "a rule needs a host, an operation, and a resource's kind and name")
	case a.Host != "*" && notAnAddress != nil && notASubnet != nil:
		return refusef(ErrInvalidRequest, "the host %q would match no client: it must be an IP address, a subnet such as 10.0.0.0/8, or *", a.Host)
	case a.Resource.Kind == brokerkit.ResourceCluster && a.Resource.Name != brokerkit.ClusterName:
		return refusef(ErrInvalidRequest, "the cluster's only name is %s", brokerkit.ClusterName)
	}
	return nil
}

// AlterACLs adds rules, or removes them. Doing either again changes nothing.
func (c *Core) AlterACLs(acls []brokerkit.ACL, remove bool) []error {
	errs := make([]error, len(acls))
	for i, a := range acls {
		key := aclKey(a)
		switch _, exists := c.acls[key]; {
		case exists != remove: // already added, or already removed
		case remove:
			delete(c.acls, key)
			c.dirty.acls[key] = true
			c.log.Info("ACL removed", "acl", string(encodeACL(a)))
		case len(c.acls) >= MaxACLs:
			errs[i] = refusef(ErrLimit, "the cluster has %d ACLs, which is the limit", MaxACLs)
		case strings.Contains(a.Host, "/") && c.cfg.Format < accessFormat:
			errs[i] = c.needAccessFormat("a rule for a subnet")
		default:
			errs[i] = CheckACL(a)
			if errs[i] == nil {
				c.acls[key] = a
				c.dirty.acls[key] = true
				c.log.Info("ACL added", "acl", string(encodeACL(a)))
			}
		}
	}
	return errs
}

// flushACLs writes denials first and grants last, so that a controller that dies midway
// leaves no grant without the denials that came with it.
func (c *Core) flushACLs(s *Step) {
	var removals, denials, grants []Write
	for _, key := range sortedKeys(c.dirty.acls) {
		switch a, exists := c.acls[key]; {
		case !exists:
			removals = append(removals, Write{Key: key})
		case a.Deny:
			denials = append(denials, Write{key, encodeACL(a)})
		default:
			grants = append(grants, Write{key, encodeACL(a)})
		}
	}
	for _, writes := range [][]Write{denials, removals, grants} {
		for _, w := range writes {
			s.write(w)
		}
	}
}

// allACLs returns the rules in a fixed order. The result is never nil.
func (c *Core) allACLs() []brokerkit.ACL {
	all := make([]brokerkit.ACL, 0, len(c.acls))
	for _, key := range sortedKeys(c.acls) {
		all = append(all, c.acls[key])
	}
	return all
}
