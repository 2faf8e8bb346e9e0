import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import sun.misc.Unsafe;

/**
 * This program uses memory in the steps that its arguments give, prints "done", and then idles.
 *
 * <ul>
 *   <li>heap=N keeps N MiB on the heap.
 *   <li>direct=N keeps N MiB in direct buffers.
 *   <li>fill=N takes memory outside the heap until the container uses N MiB.
 *   <li>leak=N takes N MiB outside the heap each second, for ever.
 *   <li>churn=N makes N MiB of garbage each second, beside the later steps.
 *   <li>await=FILE waits until that file exists.
 *   <li>exit ends the program.
 * </ul>
 */
public class Hog {
    private static final int MIB = 1 << 20;
    private static final List<Object> KEPT = new ArrayList<>();
    private static volatile byte[] garbage;

    public static void main(String[] steps) throws Exception {
        for (String step : steps) {
            String[] words = step.split("=");
            switch (words[0]) {
                case "heap" -> {
                    for (int i = 0; i < 16 * Integer.parseInt(words[1]); i++) KEPT.add(new byte[MIB / 16]);
                }
                case "direct" -> {
                    for (int i = 0; i < Integer.parseInt(words[1]); i++) KEPT.add(ByteBuffer.allocateDirect(MIB));
                }
                case "fill" -> fill(Integer.parseInt(words[1]));
                case "leak" -> {
                    for (; ; Thread.sleep(1000)) take(Integer.parseInt(words[1]));
                }
                case "churn" -> new Thread(() -> churn(Integer.parseInt(words[1]))).start();
                case "await" -> {
                    while (!Files.exists(Path.of(words[1]))) Thread.sleep(500);
                }
                case "exit" -> System.exit(0);
                default -> throw new IllegalArgumentException(step);
            }
        }
        System.out.println("done");
        Thread.sleep(Long.MAX_VALUE);
    }

    private static void churn(int mebibytes) {
        for (; ; LockSupport.parkNanos(1_000_000_000)) {
            for (int i = 0; i < 16 * mebibytes; i++) garbage = new byte[MIB / 16];
        }
    }

    /** The first line of memory.stat counts the memory that the kernel cannot take back. */
    static void fill(int mebibytes) throws Exception {
        String anonymous = Files.readAllLines(Path.of("/sys/fs/cgroup/memory.stat")).get(0);
        take(Math.max(0, mebibytes - Long.parseLong(anonymous.split(" ")[1]) / MIB));
    }

    private static void take(long mebibytes) throws Exception {
        var field = Unsafe.class.getDeclaredField("theUnsafe");
        field.setAccessible(true);
        var unsafe = (Unsafe) field.get(null);
        long start = unsafe.allocateMemory(mebibytes * MIB);
        for (long offset = 0; offset < mebibytes * MIB; offset += 4096) unsafe.putByte(start + offset, (byte) 1);
    }
}
