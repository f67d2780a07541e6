package settings

import (
	"strconv"
	"strings"
)

// programTable lists the settings that brokerkit serve turns into fields of a broker's
// configuration. A broker never sees them by name, so DescribeConfigs does not list them.
var programTable = append([]*Setting{
	{
		BrokerName: "node.id", aliases: []alias{{"broker.id", 1}}, kind: intFrom(0), Default: "0",
		Doc: "The broker's id in its cluster. Ids are never generated.",
	},
	{
		BrokerName: "log.dirs", aliases: []alias{{"log.dir", 1}}, kind: oneDirectory,
		Doc: "Where the broker keeps its data. It is required.",
	},
	{
		BrokerName: "broker.rack", kind: freeText("a name"),
		Doc: "What the broker fails together with. Replicas are spread over racks.",
	},
	{
		BrokerName: "zookeeper.connect", kind: freeText("HOST:PORT[,...][/ROOT]"),
		Doc: "The ZooKeeper that the cluster shares. Other stores are given with --store.",
	},
	{
		BrokerName: "listeners", kind: freeText("a list of NAME://HOST:PORT"), Default: "PLAINTEXT://127.0.0.1:9092",
		Doc: "Where to accept connections. With no host, it is every interface.",
	},
	{
		BrokerName: "advertised.listeners", kind: freeText("a list of NAME://HOST:PORT"),
		Doc: "Where clients and brokers are told to connect, if that differs.",
	},
	{
		BrokerName: "host.name", kind: freeText("a host"),
		Doc: "Where to listen, if listeners is not set. The default is loopback, or with advertised.host.name every interface.",
	},
	{
		BrokerName: "port", kind: port, Default: "9092",
		Doc: "The port to listen on, if listeners is not set.",
	},
	{
		BrokerName: "advertised.host.name", kind: freeText("a host"),
		Doc: "The host that clients are told, if advertised.listeners is not set.",
	},
	{
		BrokerName: "advertised.port", kind: port,
		Doc: "The port that they are told then.",
	},
	{
		BrokerName: "listener.security.protocol.map", kind: freeText("a list of NAME:PROTOCOL"),
		Doc: "The protocol of each listener that is not named after one.",
	},
	{
		BrokerName: "inter.broker.listener.name", kind: freeText("a listener's name"),
		Doc: "The listener that brokers use among themselves.",
	},
	{
		BrokerName: "controller.listener.names", kind: freeText("a list of listeners' names"),
		Doc: "Listeners for KRaft's controller, which are not opened. The protocol of the first protects Raft's port.",
	},
	{
		BrokerName: "process.roles", kind: listOf("broker", "controller"), Default: "broker,controller",
		Doc: "It must include broker. Without controller, --store is required.",
	},
	{
		BrokerName: "controller.quorum.voters", aliases: []alias{{"controller.quorum.bootstrap.servers", 1}}, kind: freeText("a list of addresses"),
		Doc: "KRaft's controllers, which are not contacted. With more than one, --store is required.",
	},
}, securityTable...)

// freeText is the kind of a setting that takes any text. It refuses quotes and a trailing comment:
// in a properties file they would become part of the value, which nobody intends.
func freeText(what string) kind {
	return kind{String, what, func(text string) (value, bool) { return value{text: text}, syntaxHint(text) == "" }}
}

var port = kind{Int, "a port's number", func(text string) (value, bool) {
	_, err := strconv.ParseUint(text, 10, 16)
	return value{text: text}, err == nil || text == ""
}}

var oneDirectory = kind{List, "one directory", func(text string) (value, bool) {
	v := readList(text)
	return v, len(v.list) <= 1 && syntaxHint(text) == ""
}}

// syntaxHint returns advice if text uses the syntax of some other file format, or else "".
func syntaxHint(text string) string {
	switch {
	case strings.HasPrefix(text, `"`) || strings.HasPrefix(text, "'"):
		return "without quotes"
	case strings.Contains(text, " #") || strings.Contains(text, "\t#") || strings.Contains(text, " ;"):
		return "and a comment must have a line of its own"
	case strings.Contains(text, "${"):
		return "and ${...} is expanded only as ${env:NAME} or ${file:PATH:KEY}"
	}
	return ""
}
