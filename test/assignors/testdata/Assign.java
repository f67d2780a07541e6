import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor.*;
import org.apache.kafka.clients.consumer.internals.ConsumerProtocol;
import org.apache.kafka.common.*;

/**
 * Runs Kafka's assignors as a group's leader does. Reads a file of tab-separated lines:
 *
 *   partition TOPIC NUMBER RACK...
 *   member ID INSTANCE SUBSCRIPTION
 *   assign CLASS
 *
 * and answers each "assign" with one line of ID ASSIGNMENT pairs. Bytes are in base64.
 */
public class Assign {
    public static void main(String[] args) throws Exception {
        Map<String, Node> brokers = new HashMap<>();
        List<PartitionInfo> partitions = new ArrayList<>();
        Map<String, Subscription> members = new HashMap<>();
        StringBuilder out = new StringBuilder();

        for (String line : Files.readAllLines(Path.of(args[0]))) {
            String[] f = line.split("\t", -1);
            switch (f[0]) {
                case "partition" -> {
                    Node[] replicas = new Node[f.length - 3];
                    for (int i = 0; i < replicas.length; i++)
                        replicas[i] = brokers.computeIfAbsent(f[3 + i], rack -> new Node(brokers.size(), "unused", 0, rack));
                    partitions.add(new PartitionInfo(f[1], Integer.parseInt(f[2]), null, replicas, replicas));
                }
                case "member" -> {
                    Subscription s = ConsumerProtocol.deserializeSubscription(ByteBuffer.wrap(Base64.getDecoder().decode(f[3])));
                    s.setGroupInstanceId(Optional.of(f[2]).filter(id -> !id.isEmpty()));
                    members.put(f[1], s);
                }
                case "assign" -> {
                    var assignor = (ConsumerPartitionAssignor) Class.forName("org.apache.kafka.clients.consumer." + f[1]).getConstructor().newInstance();
                    Cluster cluster = new Cluster("c", brokers.values(), partitions, Set.of(), Set.of());
                    StringJoiner shares = new StringJoiner("\t");
                    assignor.assign(cluster, new GroupSubscription(members)).groupAssignment().forEach((id, share) -> {
                        ByteBuffer encoded = ConsumerProtocol.serializeAssignment(share);
                        byte[] bytes = new byte[encoded.remaining()];
                        encoded.get(bytes);
                        shares.add(id).add(Base64.getEncoder().encodeToString(bytes));
                    });
                    out.append(shares).append('\n');
                    partitions.clear();
                    members.clear();
                }
                default -> throw new IllegalArgumentException(line);
            }
        }
        System.out.write(out.toString().getBytes("UTF-8"));
        System.out.flush();
    }
}
