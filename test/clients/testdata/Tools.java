import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;
import java.util.Scanner;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's tools one after another in one JVM. Each line of input is a main class and its
 * arguments. Each line of output is "ok" or "error", by the exit status, and what the tool printed.
 */
public class Tools {
    static Integer status;

    static class Exited extends RuntimeException {}

    public static void main(String[] args) throws Exception {
        Exit.setExitProcedure((code, message) -> {
            if (status == null) {
                status = code;
            }
            throw new Exited();
        });
        var answers = System.out;
        for (var in = new Scanner(System.in); in.hasNextLine(); ) {
            var printed = new ByteArrayOutputStream();
            System.setOut(new PrintStream(printed, true));
            var verdict = run(in.nextLine().split(" "));
            answers.println((verdict + " " + printed).replace('\n', ' '));
        }
    }

    static String run(String[] words) throws Exception {
        status = null;
        try {
            Class.forName(words[0]).getMethod("main", String[].class).invoke(null, (Object) Arrays.copyOfRange(words, 1, words.length));
        } catch (InvocationTargetException e) {
            if (status == null) {
                return "error " + e.getCause();
            }
        }
        return status == null || status == 0 ? "ok" : "error " + status;
    }
}
