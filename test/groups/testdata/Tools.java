import java.util.Arrays;
import org.apache.kafka.common.utils.internals.Exit;

/** Runs several of Kafka's tools in one JVM. Each argument is a class and its arguments, separated by spaces. */
public class Tools {
    public static void main(String[] commands) throws Exception {
        Exit.setExitProcedure((status, message) -> {
            if (status != 0) {
                System.exit(status);
            }
        });
        for (String command : commands) {
            String[] words = command.split(" ");
            Object args = Arrays.copyOfRange(words, 1, words.length);
            Class.forName(words[0]).getMethod("main", String[].class).invoke(null, args);
            System.out.println("-- end --");
        }
    }
}
