import java.lang.invoke.MethodHandles;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.LongUnaryOperator;

/** What JvmMix leaves out: explicit locks, classes that come and go, and calls with known counts. */
public class Corners {
    static volatile long sink;
    static volatile Object kept;

    static void nap(long ms) {
        try { Thread.sleep(ms); } catch (InterruptedException e) { throw new IllegalStateException(e); }
    }

    static Thread spawn(String name, Runnable body) {
        Thread thread = new Thread(body, name);
        thread.setDaemon(true);
        thread.start();
        return thread;
    }

    static void hold(long ms) { nap(ms); }

    static void queue(ReentrantLock lock) {
        for (int i = 0; i < 20; i++) {
            lock.lock();
            try { hold(20); } finally { lock.unlock(); }
        }
    }

    static void cross(Object monitor, ReentrantLock lock, CountDownLatch both, boolean lockFirst) {
        if (lockFirst) lock.lock();
        synchronized (lockFirst ? new Object() : monitor) {
            both.countDown();
            while (both.getCount() > 0) nap(1);
            if (!lockFirst) lock.lock();
            synchronized (monitor) { sink++; }
        }
    }

    static void locks() throws InterruptedException {
        ReentrantLock fair = new ReentrantLock(true), other = new ReentrantLock();
        Thread first = spawn("a-name-longer-than-the-kernel-keeps", () -> queue(fair));
        queue(fair);
        first.join();
        Object monitor = new Object();
        CountDownLatch both = new CountDownLatch(2);
        spawn("r\u00e9\u0436", () -> cross(monitor, other, both, true));
        spawn("plain", () -> cross(monitor, other, both, false));
        nap(1500);
    }

    /** Loaded again and again, each time with the digit in its method's name changed. */
    public static class Guest implements LongUnaryOperator {
        public Guest() {}
        public long applyAsLong(long x) { return visit0(x); }
        static long visit0(long x) { for (int i = 0; i < 1000; i++) x = (x ^ x >>> 13) * 31 + i; return x; }
    }

    static void unload() throws ReflectiveOperationException, java.io.IOException {
        String file = Files.readString(Path.of("Corners$Guest.class"), java.nio.charset.StandardCharsets.ISO_8859_1);
        for (int round = 0; round < 8; round++) {
            byte[] bytes = file.replace("visit0", "visit" + round).getBytes(java.nio.charset.StandardCharsets.ISO_8859_1);
            Thread thread = spawn("round" + round, () -> {
                try {
                    Class<?> guest = MethodHandles.lookup().defineHiddenClass(bytes, true).lookupClass();
                    var work = (LongUnaryOperator) guest.getConstructor().newInstance();
                    for (long end = System.nanoTime() + 200_000_000; System.nanoTime() < end; ) sink = work.applyAsLong(sink);
                } catch (ReflectiveOperationException e) { throw new IllegalStateException(e); }
            });
            while (thread.isAlive()) nap(20);
            for (int i = 0; i < 3; i++) System.gc();
        }
    }

    static long tFib(int n) { return n < 2 ? n : tFib(n - 1) + tFib(n - 2); }
    static void tThrow(int n) { if (n % 2 == 0) throw new IllegalStateException(); }
    static synchronized double tSwitch(int n) {
        switch (n % 7) {
            case 0: return 1;
            case 1: case 2: case 3: break;
            default: switch (n) { case 4: return 2; case 1000: return 3; default: break; }
        }
        return new StringBuilder(n > 5 ? "ab" : "c").length();
    }
    static void tNap() { nap(20); }

    static void calls() {
        double sum = tFib(20);
        for (int i = 0; i < 100_000; i++) sum += tSwitch(i);
        for (int i = 0; i < 1000; i++) try { tThrow(i); } catch (IllegalStateException e) { sum += e.getStackTrace()[0].getLineNumber(); }
        for (int i = 0; i < 10; i++) tNap();
        System.out.println(sum);
    }

    static void scratch() { for (int i = 0; i < 1000; i++) kept = new long[100]; }

    /** Works until the file `stop` exists, and checks its own results. */
    static void serve() {
        System.out.println("ready");
        while (!Files.exists(Path.of("stop"))) {
            scratch();
            if (tFib(12) != 144) throw new AssertionError();
        }
        System.out.println("done");
    }

    public static void main(String[] args) throws Exception {
        switch (args[0]) {
            case "locks" -> locks();
            case "unload" -> unload();
            case "calls" -> calls();
            case "churn" -> { for (long end = System.nanoTime() + 2_000_000_000L; System.nanoTime() < end; ) scratch(); }
            default -> serve();
        }
    }
}
