import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.nio.charset.StandardCharsets;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.Schema;

/** Bulk data, for tests and for trying things out. */
final class Workloads {
    private static final String[] ACTIONS = {"view", "search", "add_to_cart", "checkout", "refund", "review"};
    private static final String[] REGIONS = {"eu-west", "eu-north", "us-east", "us-west", "ap-south"};

    /** Sends "count" JSON events, or with "noise" that many random bytes each. The data is the same every time. */
    static ObjectNode fill(JsonNode request) throws Exception {
        long count = request.required("count").asLong();
        int noise = request.path("noise").asInt();
        var random = new Random(0);
        var failure = new CompletableFuture<Void>();
        long bytes = 0;
        try (Producer<byte[]> producer = Producers.builder(request, Schema.BYTES).create()) {
            for (long number = 0; number < count; number++) {
                String key = "user-" + random.nextInt(1_000_000);
                byte[] value = noise > 0 ? noise(random, noise) : event(random, number, key);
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
        return Official.JSON.createObjectNode().put("messages", count).put("payload_bytes", bytes);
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
}
