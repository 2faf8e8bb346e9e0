import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.v2.DiscardingSink;

/**
 * A Flink job whose one task holds memory: `Hungry KIND AMOUNT [FILE]`.
 *
 * <p>KIND is `heap`, `direct` or `metaspace` with AMOUNT in MiB, `main` for the JobManager's heap, or `throw`
 * to fail that many attempts. With FILE, the task runs until that exists.
 */
public class Hungry {
  public static void main(String[] args) throws Exception {
    String kind = args[0], file = args.length > 2 ? args[2] : "";
    int amount = Integer.parseInt(args[1]);
    if (kind.equals("main")) take("heap", amount);
    StreamExecutionEnvironment env = StreamExecutionEnvironment.getExecutionEnvironment();
    env.fromSequence(1, 1).map(new Task(kind, amount, file)).sinkTo(new DiscardingSink<>());
    env.execute("hungry");
  }

  static class Task extends org.apache.flink.api.common.functions.RichMapFunction<Long, Long> {
    final String kind, file;
    final int amount;

    Task(String kind, int amount, String file) {
      this.kind = kind;
      this.amount = amount;
      this.file = file;
    }

    @Override
    public Long map(Long value) throws Exception {
      if (kind.equals("throw") && getRuntimeContext().getTaskInfo().getAttemptNumber() < amount) {
        throw new IllegalStateException("an ordinary exception");
      }
      List<Object> held = take(kind, amount);
      while (!file.isEmpty() && !Files.exists(Path.of(file))) Thread.sleep(100);
      System.out.println("held " + held.size());
      return value;
    }
  }

  static List<Object> take(String kind, int mebibytes) throws Exception {
    List<Object> held = new ArrayList<>();
    // The pieces are large, so that the error is this thread's and leaves room for Flink's own.
    for (int size = 0; kind.equals("heap") && size < mebibytes; size += 32) held.add(new byte[(32 << 20) - 64]);
    if (kind.equals("direct")) held.add(ByteBuffer.allocateDirect(mebibytes << 20));
    if (kind.equals("metaspace")) {
      byte[] code = Hungry.class.getResourceAsStream("/Hungry.class").readAllBytes();
      while (metaspace() < (long) mebibytes << 20) held.add(new Loader().define(code));
    }
    return held;
  }

  static long metaspace() {
    return java.lang.management.ManagementFactory.getMemoryPoolMXBeans().stream()
        .filter(pool -> pool.getName().equals("Metaspace"))
        .mapToLong(pool -> pool.getUsage().getUsed())
        .sum();
  }

  static class Loader extends ClassLoader {
    Class<?> define(byte[] code) {
      return defineClass("Hungry", code, 0, code.length);
    }
  }
}
