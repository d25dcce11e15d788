// Answers each line of input after work that makes the JVM use its native heap.
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.zip.Deflater;

public class Echo {
    public static void main(String[] arguments) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null;) {
            Thread worker = new Thread(() -> new Deflater().end());
            worker.start();
            worker.join();
            System.out.println(line);
        }
    }
}
