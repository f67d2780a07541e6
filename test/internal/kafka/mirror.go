package kafka

import (
	"os/exec"
	"testing"
)

// MirrorMaker returns a command that runs MirrorMaker 2 with a properties file, in a JVM with the
// heap and collector of Kafka's start script.
func MirrorMaker(t testing.TB, properties string) *exec.Cmd {
	t.Helper()
	jvm := []string{"-server", "-Xms256M", "-Xmx2G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"}
	cmd, err := javaWith([]string{"mirror"}, jvm, "org.apache.kafka.connect.mirror.MirrorMaker", properties)
	if err != nil {
		t.Fatal(err)
	}
	return cmd
}
