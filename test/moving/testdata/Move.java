import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Move SOURCE TARGET TOPIC...: group "java" reads half of each partition from the source, and commits.
 * After a line on standard input, it reads the rest from the target. It prints each record that it takes.
 */
public class Move {
    public static void main(String[] args) throws Exception {
        List<String> topics = List.of(args).subList(2, args.length);
        read(args[0], topics, "earliest", true);
        System.out.println("stopped");
        System.in.read();
        // With no way to reset, a missing offset or a failed check for truncation is an exception.
        read(args[1], topics, "none", false);
    }

    static void read(String brokers, List<String> topics, String reset, boolean half) {
        Map<String, Object> config = Map.of(
            "bootstrap.servers", brokers, "group.id", "java", "enable.auto.commit", false,
            "isolation.level", "read_committed", "auto.offset.reset", reset, "fetch.max.wait.ms", 50);
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            List<TopicPartition> partitions = new ArrayList<>();
            for (String topic : topics) {
                consumer.partitionsFor(topic).forEach(p -> partitions.add(new TopicPartition(topic, p.partition())));
            }
            Map<TopicPartition, Long> stops = new HashMap<>(consumer.endOffsets(partitions));
            Map<TopicPartition, OffsetAndMetadata> taken = new HashMap<>();
            if (half) {
                consumer.beginningOffsets(partitions).forEach((p, start) -> {
                    stops.put(p, (start + stops.get(p)) / 2);
                    taken.put(p, new OffsetAndMetadata(start));
                });
            }
            consumer.subscribe(topics);
            do {
                for (var r : consumer.poll(Duration.ofMillis(50))) {
                    var p = new TopicPartition(r.topic(), r.partition());
                    if (r.offset() < stops.get(p)) {
                        System.out.println(p + " " + r.offset() + " " + r.timestamp() + " " + r.value());
                        taken.put(p, new OffsetAndMetadata(r.offset() + 1, r.leaderEpoch(), ""));
                    }
                }
            } while (consumer.assignment().isEmpty() || partitions.stream().anyMatch(p -> consumer.position(p) < stops.get(p)));
            consumer.commitSync(taken);
        }
    }
}
