import com.fasterxml.jackson.databind.JsonNode;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.locks.LockSupport;
import org.apache.pulsar.client.api.Message;
import org.apache.pulsar.client.api.MessageRouter;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.TopicMetadata;

/**
 * Numbered messages at a steady rate. Each value is its number, a space and letters up to "size". What a broker
 * has not confirmed is sent again, so a restart may store a number twice.
 */
final class Streams {
    private record Stream(AtomicBoolean ending, FutureTask<Long> sent) { }

    private static final Map<Long, Stream> RUNNING = new ConcurrentHashMap<>();

    /** Answers with the stream's handle, once its producer is attached. */
    static long start(JsonNode request) throws Exception {
        int batch = Math.max(1, request.path("batch").asInt());
        Producer<byte[]> producer = Producers.builder(request, Schema.BYTES).messageRouter(new MessageRouter() {
            private long routed;

            @Override
            public int choosePartition(Message<?> message, TopicMetadata topic) {
                return (int) (routed++ / batch % topic.numPartitions());
            }
        }).create();
        var ending = new AtomicBoolean();
        var sent = new FutureTask<>(() -> send(producer, request, ending));
        new Thread(sent).start();
        long handle = request.required("id").asLong();
        RUNNING.put(handle, new Stream(ending, sent));
        return handle;
    }

    /** Answers with n, once the broker has confirmed all of 0 to n - 1. */
    static long end(JsonNode request) throws Exception {
        Stream stream = RUNNING.remove(request.required("handle").asLong());
        stream.ending().set(true);
        return stream.sent().get();
    }

    private static long send(Producer<byte[]> producer, JsonNode request, AtomicBoolean ending) throws Exception {
        long pause = 1_000_000_000L / request.required("rate").asLong();
        var random = new Random(0);
        var failure = new CompletableFuture<Void>();
        long start = System.nanoTime();
        long number = 0;
        try (producer) {
            for (; !ending.get(); number++) {
                var value = new StringBuilder(number + " ");
                while (value.length() < request.path("size").asInt()) {
                    value.append((char) ('a' + random.nextInt(26)));
                }
                producer.newMessage().key("key-" + number % 16)
                        .value(value.toString().getBytes(StandardCharsets.UTF_8)).sendAsync()
                        .exceptionally(cause -> {
                            failure.completeExceptionally(cause);
                            return null;
                        });
                LockSupport.parkNanos(start + (number + 1) * pause - System.nanoTime());
            }
            producer.flush();
        }
        failure.getNow(null);
        return number;
    }
}
