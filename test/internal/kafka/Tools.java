import java.io.ByteArrayOutputStream;
import java.io.InputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;
import java.util.Base64;
import java.util.Scanner;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's tools one after another in one JVM. Each line of input is a main class and its
 * arguments, separated by tabs. Each line of output is the exit status and then, in Base64, what the
 * tool printed to standard output and to standard error.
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
        var in = new Scanner(System.in);
        System.setIn(InputStream.nullInputStream());
        var base64 = Base64.getEncoder();
        while (in.hasNextLine()) {
            var out = new ByteArrayOutputStream();
            var err = new ByteArrayOutputStream();
            System.setOut(new PrintStream(out, true));
            System.setErr(new PrintStream(err, true));
            var code = run(in.nextLine().split("\t"));
            answers.println(code + " " + base64.encodeToString(out.toByteArray()) + " " + base64.encodeToString(err.toByteArray()));
        }
    }

    static int run(String[] words) throws Exception {
        status = null;
        try {
            var main = Class.forName(words[0]).getDeclaredMethod("main", String[].class);
            main.setAccessible(true);
            main.invoke(null, (Object) Arrays.copyOfRange(words, 1, words.length));
        } catch (InvocationTargetException e) {
            if (status == null) {
                e.getCause().printStackTrace();
                return 1;
            }
        }
        return status == null ? 0 : status;
    }
}
