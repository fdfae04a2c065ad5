import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Random;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.zip.CRC32C;
import org.apache.pulsar.client.api.Consumer;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;

/** Bulk data for benchmarks. Both ends report the CRC32C of every key and payload in order. */
final class Workloads {
    private static final String[] ACTIONS = {"view", "search", "add_to_cart", "checkout", "refund", "review"};
    private static final String[] REGIONS = {"eu-west", "eu-north", "us-east", "us-west", "ap-south"};

    /** Sends "count" JSON events, or with "noise" that many random bytes each. The data is the same every time. */
    static ObjectNode fill(JsonNode request) throws Exception {
        long count = request.required("count").asLong();
        int noise = request.path("noise").asInt();
        var random = new Random(0);
        var checksum = new CRC32C();
        var failure = new CompletableFuture<Void>();
        long bytes = 0;
        try (Producer<byte[]> producer = Producers.builder(request, Schema.BYTES).create()) {
            for (long number = 0; number < count; number++) {
                String key = "user-" + random.nextInt(1_000_000);
                byte[] value = noise > 0 ? noise(random, noise) : event(random, number, key);
                checksum.update(key.getBytes(StandardCharsets.UTF_8));
                checksum.update(value);
                bytes += value.length;
                producer.newMessage().key(key).property("region", pick(random, REGIONS)).property("version", "3")
                        .value(value).sendAsync().exceptionally(cause -> {
                            failure.completeExceptionally(cause);
                            return null;
                        });
            }
            producer.flush();
        }
        failure.getNow(null);
        return totals(count, bytes, checksum);
    }

    /** Receives and acknowledges "count" messages one by one. The first fifth warms the JIT and is not timed. */
    static ObjectNode drain(JsonNode request) throws Exception {
        long count = request.required("count").asLong();
        long warmUp = count / 5;
        var checksum = new CRC32C();
        long bytes = 0;
        long cpuStart = 0;
        long wallStart = 0;
        try (PulsarClient client = Clients.builder(request).build();
                Consumer<byte[]> consumer = client.newConsumer()
                        .topic(request.required("topic").asText())
                        .subscriptionName("java-" + UUID.randomUUID())
                        .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                        .receiverQueueSize(request.path("queue").asInt(1000))
                        .poolMessages(true)
                        .subscribe()) {
            for (long number = 0; number < count; number++) {
                if (number == warmUp) {
                    cpuStart = cpuNanos();
                    wallStart = System.nanoTime();
                }
                Message<byte[]> message = consumer.receive(30, TimeUnit.SECONDS);
                if (message == null) {
                    consumer.unsubscribe();
                    throw new IllegalStateException("the topic gave only " + number + " of " + count + " messages");
                }
                if (message.hasKey()) {
                    checksum.update(message.getKeyBytes());
                }
                checksum.update(message.getData());
                bytes += message.size();
                consumer.acknowledge(message);
                message.release();
            }
            ObjectNode result = totals(count, bytes, checksum)
                    .put("cpu_ns_per_message", (cpuNanos() - cpuStart) / (count - warmUp))
                    .put("wall_ns_per_message", (System.nanoTime() - wallStart) / (count - warmUp))
                    .put("peak_memory_mib", peakMemoryMib());
            consumer.unsubscribe();
            return result;
        }
    }

    private static ObjectNode totals(long count, long bytes, CRC32C checksum) {
        return Official.JSON.createObjectNode()
                .put("messages", count).put("payload_bytes", bytes).put("crc32c", checksum.getValue());
    }

    private static byte[] event(Random random, long number, String user) {
        return ("{\"id\":" + number + ",\"time\":" + (1_700_000_000_000L + number * 7 + random.nextInt(7))
                + ",\"user\":\"" + user + "\",\"action\":\"" + pick(random, ACTIONS)
                + "\",\"session\":\"" + Long.toHexString(random.nextLong())
                + "\",\"item\":\"sku-" + random.nextInt(100_000) + "\",\"quantity\":" + (1 + random.nextInt(9))
                + ",\"cents\":" + random.nextInt(100_000) + ",\"ok\":" + random.nextBoolean() + "}")
                .getBytes(StandardCharsets.UTF_8);
    }

    private static byte[] noise(Random random, int size) {
        var bytes = new byte[size];
        random.nextBytes(bytes);
        return bytes;
    }

    private static String pick(Random random, String[] choices) {
        return choices[random.nextInt(choices.length)];
    }

    private static long cpuNanos() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }

    /** Null where the system has no /proc. */
    private static Long peakMemoryMib() throws IOException {
        Path status = Path.of("/proc/self/status");
        return !Files.exists(status) ? null : Files.readAllLines(status).stream()
                .filter(line -> line.startsWith("VmHWM:"))
                .map(line -> Long.parseLong(line.replaceAll("\\D", "")) / 1024)
                .findFirst().orElse(null);
    }
}
