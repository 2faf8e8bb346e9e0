import com.sun.management.GarbageCollectionNotificationInfo;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.lang.management.GarbageCollectorMXBean;
import java.lang.management.ManagementFactory;
import java.lang.management.MemoryPoolMXBean;
import java.lang.management.MemoryType;
import java.lang.management.MemoryUsage;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import javax.management.NotificationEmitter;
import javax.management.openmbean.CompositeData;

/**
 * A service with a known live size and a steady load: {@code Service PORT LIVE_MIB MIB_A_SECOND}.
 *
 * <p>It serves its real pools and collectors under each exporter's names, and its memory under a kubelet's.
 * Like many services, it has a full collection as it starts, before it has loaded anything.
 */
public class Service {
    static final int CHUNK = 16 * 1024 - 16, CHUNKS_A_MIB = 64;
    static final int TURNOVER = 200; // One chunk in this many replaces a live one.
    static final int LIFETIME_SECONDS = 1800;

    static final List<MemoryPoolMXBean> POOLS = ManagementFactory.getMemoryPoolMXBeans();
    static final List<GarbageCollectorMXBean> COLLECTORS = ManagementFactory.getGarbageCollectorMXBeans();
    static final Map<List<String>, double[]> COLLECTIONS = new ConcurrentHashMap<>();
    static final AtomicLong WORK = new AtomicLong();
    static volatile long oldAfterGc;
    static volatile byte[] garbage;

    public static void main(String[] args) throws Exception {
        for (GarbageCollectorMXBean each : COLLECTORS) {
            ((NotificationEmitter) each).addNotificationListener((event, none) -> collected(
                GarbageCollectionNotificationInfo.from((CompositeData) event.getUserData())), null, null);
        }
        HttpServer server = HttpServer.create(
            new InetSocketAddress(InetAddress.getLoopbackAddress(), Integer.parseInt(args[0])), 0);
        server.createContext("/", exchange -> {
            byte[] body = page(exchange.getRequestURI().getPath().substring(1)).getBytes("UTF-8");
            exchange.getResponseHeaders().set("Content-Type", "text/plain; version=0.0.4");
            exchange.sendResponseHeaders(200, body.length);
            exchange.getResponseBody().write(body);
            exchange.close();
        });
        server.start();
        System.gc();
        byte[][] live = new byte[Integer.parseInt(args[1]) * CHUNKS_A_MIB][];
        Arrays.setAll(live, index -> new byte[CHUNK]);
        System.out.println("loaded");

        long start = System.nanoTime(), perSecond = Long.parseLong(args[2]) * CHUNKS_A_MIB;
        for (double seconds = 0; seconds < LIFETIME_SECONDS; seconds = (System.nanoTime() - start) / 1e9) {
            if (WORK.get() > seconds * perSecond) {
                Thread.sleep(10);
                continue;
            }
            garbage = new byte[CHUNK];
            long done = WORK.incrementAndGet();
            if (done % TURNOVER == 0) live[(int) (done / TURNOVER % live.length)] = garbage;
        }
        System.exit(0);
    }

    /** Counts a collection. Like Micrometer, it reads the old pool only if that was collected or has shrunk. */
    static void collected(GarbageCollectionNotificationInfo info) {
        String name = info.getGcName();
        COLLECTIONS.merge(
            Arrays.asList(name, info.getGcAction(), info.getGcCause()),
            new double[] {1, info.getGcInfo().getDuration() / 1e3},
            (sum, more) -> new double[] {sum[0] + more[0], sum[1] + more[1]});
        long before = old(info.getGcInfo().getMemoryUsageBeforeGc());
        long after = old(info.getGcInfo().getMemoryUsageAfterGc());
        boolean isMajor = name.matches(".*MarkSweep.*|G1 Old Generation|(ZGC|ZGC Major|Shenandoah) Cycles");
        if (!name.endsWith("Pauses") && (isMajor || after < before)) oldAfterGc = after;
    }

    static long old(Map<String, MemoryUsage> pools) {
        return pools.entrySet().stream()
            .filter(each -> each.getKey().matches(".*(Old|Tenured) Gen.*|ZHeap|Shenandoah"))
            .mapToLong(each -> each.getValue().getUsed())
            .sum();
    }

    static String page(String name) throws IOException {
        StringBuilder page = new StringBuilder();
        switch (name) {
            case "micrometer": micrometer(page); break;
            case "jmx": jmx(page, "jvm_memory_%s%s_bytes"); break;
            case "old-jmx": jmx(page, "jvm_memory_%sbytes_%s"); break;
            case "opentelemetry": openTelemetry(page); break;
            case "kubelet": kubelet(page); break;
            default:
                line(page, "work_mebibytes", WORK.get() / CHUNKS_A_MIB);
                line(page, "uptime_seconds", ManagementFactory.getRuntimeMXBean().getUptime() / 1e3);
        }
        return page.toString();
    }

    static void micrometer(StringBuilder page) {
        for (MemoryPoolMXBean pool : POOLS) {
            String area = pool.getType() == MemoryType.HEAP ? "heap" : "nonheap";
            usage(page, "jvm_memory_%s%s_bytes", "", pool.getUsage(), "area", area, "id", pool.getName());
        }
        line(page, "jvm_gc_live_data_size_bytes", oldAfterGc);
        COLLECTIONS.forEach((key, sums) -> {
            boolean isConcurrent = key.get(0).endsWith("Cycles") || key.get(2).equals("No GC");
            String name = isConcurrent ? "jvm_gc_concurrent_phase_time_seconds" : "jvm_gc_pause_seconds";
            timer(page, name, sums[0], sums[1], "gc", key.get(0), "action", key.get(1), "cause", key.get(2));
        });
    }

    static void jmx(StringBuilder page, String form) {
        usage(page, form, "", ManagementFactory.getMemoryMXBean().getHeapMemoryUsage(), "area", "heap");
        usage(page, form, "", ManagementFactory.getMemoryMXBean().getNonHeapMemoryUsage(), "area", "nonheap");
        for (MemoryPoolMXBean pool : POOLS) {
            usage(page, form, "pool_", pool.getUsage(), "pool", pool.getName());
            MemoryUsage afterGc = pool.getCollectionUsage();
            if (afterGc != null) {
                line(page, "jvm_memory_pool_collection_used_bytes", afterGc.getUsed(), "pool", pool.getName());
            }
        }
        for (GarbageCollectorMXBean each : COLLECTORS) {
            double seconds = each.getCollectionTime() / 1e3;
            timer(page, "jvm_gc_collection_seconds", each.getCollectionCount(), seconds, "gc", each.getName());
        }
    }

    static void openTelemetry(StringBuilder page) {
        for (MemoryPoolMXBean pool : POOLS) {
            String type = pool.getType() == MemoryType.HEAP ? "heap" : "non_heap";
            String[] labels = {"jvm_memory_type", type, "jvm_memory_pool_name", pool.getName()};
            MemoryUsage now = pool.getUsage(), afterGc = pool.getCollectionUsage();
            line(page, "jvm_memory_used_bytes", now.getUsed(), labels);
            line(page, "jvm_memory_committed_bytes", now.getCommitted(), labels);
            if (now.getMax() >= 0) line(page, "jvm_memory_limit_bytes", now.getMax(), labels);
            if (afterGc != null) line(page, "jvm_memory_used_after_last_gc_bytes", afterGc.getUsed(), labels);
        }
        // By default it has no label for a collection's cause.
        COLLECTIONS.entrySet().stream()
            .collect(Collectors.groupingBy(each -> each.getKey().subList(0, 2)))
            .forEach((key, causes) -> timer(
                page,
                "jvm_gc_duration_seconds",
                causes.stream().mapToDouble(each -> each.getValue()[0]).sum(),
                causes.stream().mapToDouble(each -> each.getValue()[1]).sum(),
                "jvm_gc_name", key.get(0), "jvm_gc_action", key.get(1)));
    }

    /** As a cgroup does, it counts anonymous memory as RSS, and shared memory only in the working set. */
    static void kubelet(StringBuilder page) throws IOException {
        long anonymous = 0, shared = 0;
        for (String each : Files.readAllLines(Paths.get("/proc/self/status"))) {
            if (each.startsWith("RssAnon:")) anonymous = 1024 * Long.parseLong(each.replaceAll("\\D", ""));
        }
        if (COLLECTORS.get(0).getName().startsWith("ZGC")) { // RssShmem would count each of its mappings.
            shared = ManagementFactory.getMemoryMXBean().getHeapMemoryUsage().getCommitted();
        }
        line(page, "container_memory_rss", anonymous);
        line(page, "container_memory_working_set_bytes", anonymous + shared);
    }

    static void usage(StringBuilder page, String form, String scope, MemoryUsage usage, String... labels) {
        line(page, String.format(form, scope, "used"), usage.getUsed(), labels);
        line(page, String.format(form, scope, "committed"), usage.getCommitted(), labels);
        line(page, String.format(form, scope, "max"), usage.getMax(), labels);
    }

    static void timer(StringBuilder page, String name, double count, double seconds, String... labels) {
        line(page, name + "_count", count, labels);
        line(page, name + "_sum", seconds, labels);
    }

    static void line(StringBuilder page, String name, double value, String... labels) {
        page.append(name).append('{');
        for (int at = 0; at < labels.length; at += 2) {
            page.append(at > 0 ? "," : "").append(labels[at]).append("=\"").append(labels[at + 1]).append('"');
        }
        page.append("} ").append(value).append('\n');
    }
}
