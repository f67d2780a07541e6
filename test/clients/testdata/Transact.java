import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Runs the commands that txn_programs_test.go describes with Kafka's Java client. */
public class Transact {
    static final List<KafkaProducer<String, String>> producers = new ArrayList<>();

    public static void main(String[] args) {
        for (var in = new Scanner(System.in); in.hasNextLine(); ) {
            try {
                System.out.println("ok " + run(in.nextLine().split(" ")));
            } catch (Exception e) {
                System.out.println(("error " + e + " " + e.getCause()).replace('\n', ' '));
            }
        }
    }

    static String run(String[] words) throws Exception {
        switch (words[0]) {
            case "start" -> start(words[1], words[2]);
            case "read" -> {
                return read(words[1], new TopicPartition(words[2], Integer.parseInt(words[3])), words[4]);
            }
            default -> transact(producers.get(Integer.parseInt(words[1])), words);
        }
        return "";
    }

    static void start(String addr, String id) {
        Map<String, Object> settings = Map.of("bootstrap.servers", addr, "transactional.id", id, "client.id", "producer-" + producers.size());
        var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        producers.add(producer);
    }

    @SuppressWarnings("removal") // a ConsumerGroupMetadata of no member
    static void transact(KafkaProducer<String, String> producer, String[] words) throws Exception {
        switch (words[0]) {
            case "begin" -> producer.beginTransaction();
            case "commit" -> producer.commitTransaction();
            case "abort" -> producer.abortTransaction();
            case "send" -> {
                for (int partition = 0; partition < Integer.parseInt(words[3]); partition++) {
                    producer.send(new ProducerRecord<>(words[2], partition, null, words[4])).get();
                }
            }
            case "offset" -> producer.sendOffsetsToTransaction(
                    Map.of(new TopicPartition(words[3], 0), new OffsetAndMetadata(Long.parseLong(words[4]))),
                    new ConsumerGroupMetadata(words[2]));
            default -> throw new IllegalArgumentException(words[0]);
        }
    }

    static String read(String addr, TopicPartition partition, String last) {
        Map<String, Object> settings = Map.of("bootstrap.servers", addr, "isolation.level", "read_committed");
        var values = new ArrayList<String>();
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(List.of(partition));
            consumer.seek(partition, 0);
            while (!values.contains(last)) {
                consumer.poll(Duration.ofSeconds(1)).forEach(r -> values.add(r.value()));
            }
        }
        return String.join(" ", values);
    }
}
