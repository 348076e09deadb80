import com.sun.net.httpserver.HttpServer;
import java.lang.management.ManagementFactory;
import java.net.InetSocketAddress;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;

/** A selector thread and a pool. Each request takes 3 ms of CPU, and sleeps for 20. */
public class Web {
    public static void main(String[] arguments) throws Exception {
        var clock = ManagementFactory.getThreadMXBean();
        var server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 512);
        server.setExecutor(Executors.newFixedThreadPool(16));
        server.createContext("/", exchange -> {
            for (long until = clock.getCurrentThreadCpuTime() + 3_000_000; clock.getCurrentThreadCpuTime() < until; ) {}
            LockSupport.parkNanos(20_000_000);
            exchange.sendResponseHeaders(200, 4);
            exchange.getResponseBody().write("done".getBytes());
            exchange.close();
        });
        server.start();
        System.out.println(server.getAddress().getPort());
    }
}
