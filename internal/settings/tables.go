package settings

// TableEnable names the topic setting that makes a topic a table.
const TableEnable = "table.enable"

var tableEnable = &Setting{
	TopicName: TableEnable, kind: boolean, Default: "false", ListedOnlyIfSet: true,
	Doc: "Whether the topic is a table, for good. It then needs cleanup.policy=compact, and cannot gain partitions.",
}

// IsTable reports whether a topic's overrides make it a table.
func IsTable(overrides map[string]string) bool {
	_, given := overrides[TableEnable]
	return given && tableEnable.resolve(overrides, nil).isTrue()
}
