import java.io.OutputStream;
import javax.tools.ToolProvider;

/** Keeps the JVM's own compilers and class loader busy: a library with hundreds of megabytes of debug information. */
class Compile {
    public static void main(String[] arguments) throws Exception {
        System.out.println("ready");
        System.in.read();
        for (int round = 0; round < 20; round++)
            ToolProvider.getSystemJavaCompiler().run(null, OutputStream.nullOutputStream(), null, "-d", ".", arguments[0]);
        System.out.println("done");
    }
}
