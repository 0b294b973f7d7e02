import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;

/** What a profiler may find as it attaches: a deadlock, and threads that keep calling two classes of one name. */
public class Joined {
    public static class Work implements Runnable {
        public void run() { LockSupport.parkNanos(200_000); }
    }

    public static void main(String[] args) throws Exception {
        Object monitor = new Object();
        ReentrantLock lock = new ReentrantLock();
        CountDownLatch both = new CountDownLatch(2);
        Corners.spawn("first", () -> Corners.cross(monitor, lock, both, true));
        Corners.spawn("second", () -> Corners.cross(monitor, lock, both, false));
        for (int nth = 0; nth < 2; nth++) {
            ClassLoader loader = new URLClassLoader(new URL[] {Path.of(".").toUri().toURL()}, null);
            Runnable work = (Runnable) loader.loadClass("Joined$Work").getConstructor().newInstance();
            for (int twice = 0; twice < 2; twice++) Corners.spawn("worker", () -> { for (;;) work.run(); });
        }
        Corners.nap(300);
        System.out.println("ready");
        while (!Files.exists(Path.of("stop"))) Corners.nap(20);
        System.out.println("done");
    }
}
