package settings

import (
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// NoLimit is Kafka's value for a limit on connections that does not apply.
const NoLimit = math.MaxInt32

const noLimit = "2147483647"

// Connections holds the limits on clients' connections that are in force.
type Connections struct {
	Max int
	// CreationRate is the new connections a second, from all addresses together.
	CreationRate int
	// The rest are for one address.
	perIP, loginRate int
	overrides        map[netip.Addr]int
	// These are set if the limit was given, and is not the default.
	MaxIsSet, perIPIsSet, loginRateIsSet bool
}

var (
	maxConnections = &Setting{
		BrokerName: "max.connections", kind: intFrom(0), Default: "16384", Dynamic: true, DynamicFormat: 2,
		Doc: "The most clients' connections open at once. Unless it is set, it is lowered to fit the limit on descriptors.",
	}
	maxConnectionsPerIP = &Setting{
		BrokerName: "max.connections.per.ip", kind: intFrom(0), Default: "12288", Dynamic: true, DynamicFormat: 2,
		Doc: "The most of those from one address. Unless it is set, it is three quarters of max.connections, and does not apply to loopback.",
	}
	connectionOverrides = &Setting{
		BrokerName: "max.connections.per.ip.overrides", kind: addressLimits, Dynamic: true, DynamicFormat: 2,
		Doc: "Other values of max.connections.per.ip for some addresses, such as 10.0.0.7:2000.",
	}
	connectionRate = &Setting{
		BrokerName: "max.connection.creation.rate", kind: intFrom(1), Default: noLimit, Dynamic: true, DynamicFormat: 2,
		Doc: "The most new clients' connections a second.",
	}
	loginRatePerIP = &Setting{
		BrokerName: "max.login.rate.per.ip", kind: intFrom(1), Default: "200", Dynamic: true, DynamicFormat: 2,
		Doc: "The most logins a second, by TLS or SASL, from one address. Unless it is set, it does not apply to loopback. Kafka has no such setting.",
	}
	maxBrokerPartitions = &Setting{
		BrokerName: "max.broker.partitions", kind: intFrom(0), Default: "100000", Dynamic: true, DynamicFormat: 2,
		Doc: "The most partitions that the controller gives one broker, as leader or follower. Kafka has no such setting.",
	}
)

// admissionTable lists the settings that limit what clients can make a broker take on.
var admissionTable = []row[Broker]{
	{maxConnections, func(b *Broker, v value) { b.MaxConnections = int(v.number) }},
	{maxConnectionsPerIP, func(*Broker, value) {}},
	{connectionOverrides, func(*Broker, value) {}},
	{connectionRate, func(*Broker, value) {}},
	{loginRatePerIP, func(*Broker, value) {}},
	{maxBrokerPartitions, func(*Broker, value) {}},
	{&Setting{
		BrokerName: "log.max.total.bytes", kind: zeroOr(longFrom(1 << 20)), Default: "0",
		Doc: "The size of all of a broker's logs at which its disk counts as full; 0 for the whole disk. Kafka has no such setting.",
	}, func(b *Broker, v value) { b.MaxLogBytes = v.number }},
}

var addressLimits = kind{String, "a list of IP:COUNT, with addresses and not host names", func(text string) (value, bool) {
	_, ok := parseAddressLimits(text)
	return value{text: text}, ok
}}

func parseAddressLimits(text string) (limits map[netip.Addr]int, ok bool) {
	limits = map[netip.Addr]int{}
	for _, item := range readList(text).list {
		colon := strings.LastIndexByte(item, ':')
		addr, addrErr := netip.ParseAddr(strings.Trim(item[:max(colon, 0)], "[] "))
		count, countErr := strconv.ParseUint(strings.TrimSpace(item[colon+1:]), 10, 31)
		if addrErr != nil || countErr != nil {
			return nil, false
		}
		limits[addr.Unmap().WithZone("")] = int(count)
	}
	return limits, true
}

// ForConnections resolves the limits on connections from layers, most specific first.
func ForConnections(layers ...map[string]string) Connections {
	limit := func(s *Setting) (n int, isSet bool) {
		return int(s.resolve(nil, layers).number), len(s.given(nil, layers)) > 0
	}
	var c Connections
	c.Max, c.MaxIsSet = limit(maxConnections)
	c.CreationRate, _ = limit(connectionRate)
	c.perIP, c.perIPIsSet = limit(maxConnectionsPerIP)
	c.loginRate, c.loginRateIsSet = limit(loginRatePerIP)
	c.overrides, _ = parseAddressLimits(connectionOverrides.resolve(nil, layers).text)
	return c
}

// MaxFrom returns the most connections that one address may have.
func (c *Connections) MaxFrom(addr netip.Addr) int {
	override, overridden := c.overrides[addr]
	switch {
	case overridden:
		return override
	case c.perIPIsSet:
		return c.perIP
	case addr.IsLoopback():
		return NoLimit
	}
	return c.Max - c.Max/4
}

// LoginRateFrom returns the most logins a second from one address.
func (c *Connections) LoginRateFrom(addr netip.Addr) int {
	if addr.IsLoopback() && !c.loginRateIsSet {
		return NoLimit
	}
	return c.loginRate
}

// MaxBrokerPartitions resolves that one setting from layers, most specific first.
func MaxBrokerPartitions(layers ...map[string]string) int {
	return int(maxBrokerPartitions.resolve(nil, layers).number)
}

// DynamicFormat returns the format that a cluster needs in order to change these broker settings
// at run time, and one setting that needs it. It returns zero if any format will do.
func DynamicFormat(values map[string]string) (format int, name string) {
	for _, given := range slices.Sorted(maps.Keys(values)) {
		if s, ok := byBrokerName[given]; ok && s.DynamicFormat > format {
			format, name = s.DynamicFormat, given
		}
	}
	return format, name
}
