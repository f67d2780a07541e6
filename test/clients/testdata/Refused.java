import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Joins a KIP-848 group, and prints the error with its causes. */
public class Refused {
    public static void main(String[] args) {
        Map<String, Object> serverSide = Map.of("bootstrap.servers", args[0], "group.id", "billing", "group.protocol", "consumer");
        try (var consumer = new KafkaConsumer<>(serverSide, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of("orders"));
            consumer.poll(Duration.ofMinutes(1));
        } catch (KafkaException e) {
            print(e);
        }
    }

    static void print(Throwable e) {
        for (; e != null; e = e.getCause()) {
            System.out.print(e + " ");
        }
        System.out.println();
    }
}
