import java.io.*;
import java.util.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.StringSerializer;

/** Produces with the settings in a file until it has logged in again three times, and then lists the stored users. */
public class Renew {
    public static void main(String[] args) throws Exception {
        var settings = new Properties();
        settings.load(new FileReader(args[0]));
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            while (metric(producer, "successful-reauthentication-total") < 3) {
                producer.send(new ProducerRecord<>("renewed", "record")).get();
            }
            System.out.printf("%.0f closed, %.0f failed%n", metric(producer, "connection-close-total"), metric(producer, "failed-reauthentication-total"));
        }
        try (var admin = Admin.create(settings)) {
            System.out.println(new TreeSet<>(admin.describeUserScramCredentials().all().get().keySet()));
        }
    }

    static double metric(Producer<?, ?> producer, String name) {
        return producer.metrics().entrySet().stream().filter(m -> m.getKey().name().equals(name))
            .mapToDouble(m -> (double) m.getValue().metricValue()).sum();
    }
}
