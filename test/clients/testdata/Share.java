import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Runs three members of a share group, as shares_test.go describes. The arguments are ADDR GROUP TOPIC. */
public class Share {
    static final int RECORD_LIMIT = 3;
    static volatile boolean stopping;

    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, e) -> {
            e.printStackTrace();
            System.exit(1);
        });
        Map<String, Map<String, Object>> members = Map.of(
                "java-implicit", Map.of(),
                "java-explicit", Map.of("share.acknowledgement.mode", "explicit"),
                "java-limited", Map.of("share.acknowledgement.mode", "explicit", "share.acquire.mode", "record_limit", "max.poll.records", RECORD_LIMIT));
        members.forEach((name, settings) -> new Thread(() -> consume(args, name, settings)).start());
        System.in.readAllBytes();
        stopping = true;
    }

    static void consume(String[] args, String name, Map<String, Object> own) {
        var settings = new HashMap<>(own);
        settings.putAll(Map.of("bootstrap.servers", args[0], "group.id", args[1], "client.id", name));
        var renewed = new HashSet<String>();
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[2]));
            while (!stopping) {
                var records = consumer.poll(Duration.ofMillis(200));
                if (own.containsKey("max.poll.records") && records.count() > RECORD_LIMIT) {
                    throw new IllegalStateException(name + " was given " + records.count() + " records");
                }
                var reports = new ArrayList<String>();
                for (var record : records) {
                    var type = AcknowledgeType.ACCEPT;
                    if (own.containsKey("share.acknowledgement.mode")) {
                        type = decide(record, renewed);
                        consumer.acknowledge(record, type);
                    }
                    reports.add(name + " " + type + " " + record.value() + " " + record.deliveryCount().orElseThrow());
                }
                consumer.commitSync().values().forEach(error -> error.ifPresent(e -> {
                    throw e;
                }));
                reports.forEach(System.out::println);
            }
        }
    }

    // The next poll returns a renewed record again.
    static AcknowledgeType decide(ConsumerRecord<String, String> record, HashSet<String> renewed) {
        return switch (record.value().split("-")[0]) {
            case "reject" -> AcknowledgeType.REJECT;
            case "release" -> record.deliveryCount().orElseThrow() == 1 ? AcknowledgeType.RELEASE : AcknowledgeType.ACCEPT;
            case "renew" -> renewed.add(record.value()) ? AcknowledgeType.RENEW : AcknowledgeType.ACCEPT;
            default -> AcknowledgeType.ACCEPT;
        };
    }
}
