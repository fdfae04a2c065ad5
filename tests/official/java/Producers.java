import com.fasterxml.jackson.databind.JsonNode;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufUtil;
import io.netty.buffer.Unpooled;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.CompressionType;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.TypedMessageBuilder;
import org.apache.pulsar.client.api.transaction.Transaction;
import org.apache.pulsar.client.impl.TypedMessageBuilderImpl;
import org.apache.pulsar.client.impl.transaction.TransactionImpl;
import org.apache.pulsar.common.api.proto.MessageMetadata;
import org.apache.pulsar.common.naming.TopicName;
import org.apache.pulsar.common.protocol.Commands;

/** Sends the messages that a request lists, in exactly the entries that it asks for. */
final class Producers {
    /** Answers with the ids, in the order of the messages. */
    static List<String> produce(JsonNode request) throws Exception {
        Transaction transaction = request.has("transaction") ? begin(request) : null;
        int writers = request.path("producers").asInt(1);
        var ids = new String[request.required("messages").size()];
        var ready = new CyclicBarrier(writers);
        var shares = new ArrayList<FutureTask<Void>>();
        for (int writer = 0; writer < writers; writer++) {
            int first = writer;
            var share = new FutureTask<Void>(() -> {
                sendShare(request, transaction, first, ready, ids);
                return null;
            });
            shares.add(share);
            new Thread(share).start();
        }
        for (var share : shares) {
            share.get();
        }
        switch (request.path("transaction").asText()) {
            case "commit" -> transaction.commit().get();
            case "abort" -> transaction.abort().get();
            case "" -> { }
            default -> throw new IllegalArgumentException("a transaction ends in commit or abort");
        }
        return List.of(ids);
    }

    /** Adds the partitions ahead, or each send would wait for that and be overtaken by the flush. */
    private static Transaction begin(JsonNode request) throws Exception {
        PulsarClient client = Clients.shared(request);
        var transaction = (TransactionImpl) client.newTransaction().build().get();
        String topic = TopicName.get(request.required("topic").asText()).toString();
        for (String partition : client.getPartitionsForTopic(topic, true).get()) {
            transaction.registerProducedTopic(partition).get();
        }
        return transaction;
    }

    private static void sendShare(JsonNode request, Transaction transaction, int first, CyclicBarrier ready,
            String[] ids) throws Exception {
        int step = ready.getParties();
        Schemas.Codec codec = Schemas.of(request.path("schema"));
        ProducerBuilder<Object> builder = builder(request, codec.schema());
        if (step > 1) {
            // Each chunk now waits for the receipt of the one before, which lets the other producers' in.
            builder.maxPendingMessages(1);
        }
        try (Producer<Object> producer = builder.create()) {
            ready.await(60, TimeUnit.SECONDS);
            var receipts = new ArrayList<CompletableFuture<MessageId>>();
            for (int index = first; index < ids.length; index += step) {
                JsonNode given = request.get("messages").get(index);
                var message = transaction == null ? producer.newMessage() : producer.newMessage(transaction);
                describe(message, given, codec);
                if (request.path("batch").asInt() == 1) {
                    wrapAsBatch(message, given, codec);
                }
                receipts.add(message.sendAsync());
            }
            producer.flush();
            for (int index = first; index < ids.length; index += step) {
                ids[index] = receipts.get(index / step).get().toString();
            }
        }
    }

    /** A producer whose batches end only when full or flushed, and which waits out a broker's absence. */
    static <T> ProducerBuilder<T> builder(JsonNode request, Schema<T> schema) throws Exception {
        String codec = request.path("codec").asText("none").toUpperCase(Locale.ROOT);
        ProducerBuilder<T> builder = Clients.shared(request).newProducer(schema)
                .topic(request.required("topic").asText())
                .compressionType(CompressionType.valueOf(codec))
                .compressionMinMsgBodySize(0)
                .sendTimeout(0, TimeUnit.SECONDS)
                .blockIfQueueFull(true)
                .enableBatching(false);
        if (request.path("batch").asInt() > 1) {
            builder.enableBatching(true)
                    .batchingMaxMessages(request.get("batch").asInt())
                    .batchingMaxBytes(4 << 20)
                    .batchingMaxPublishDelay(1, TimeUnit.HOURS);
        }
        builder.enableChunking(request.path("chunked").asBoolean());
        if (request.has("chunk_size")) {
            builder.chunkMaxMessageSize(request.get("chunk_size").asInt());
        }
        if (request.has("producer_name")) {
            builder.producerName(request.get("producer_name").asText());
        }
        if (request.has("public_keys")) {
            builder.cryptoKeyReader(new Keys(request.get("public_keys")));
            request.get("public_keys").fieldNames().forEachRemaining(builder::addEncryptionKey);
        }
        return builder;
    }

    private static void describe(TypedMessageBuilder<Object> message, JsonNode given, Schemas.Codec codec)
            throws Exception {
        for (var field : given.properties()) {
            JsonNode value = field.getValue();
            switch (field.getKey()) {
                case "value" -> message.value(value.isNull() ? null : codec.fromJson().convert(value));
                case "value_base64" -> message.value(value.binaryValue());
                case "key" -> message.key(value.textValue());
                case "key_base64" -> message.keyBytes(value.binaryValue());
                case "ordering_key_base64" -> message.orderingKey(value.binaryValue());
                case "properties" -> value.properties()
                        .forEach(property -> message.property(property.getKey(), property.getValue().asText()));
                case "event_time" -> message.eventTime(value.asLong());
                case "sequence_id" -> message.sequenceId(value.asLong());
                case "deliver_at_time" -> message.deliverAt(value.asLong());
                case "replicated_from" -> metadata(message).setReplicatedFrom(value.asText());
                default -> throw new IllegalArgumentException("no such message field: " + field.getKey());
            }
        }
    }

    /**
     * This client sends a lone message bare, where older ones wrapped it as a batch. So wrap it here, with the
     * client's own serialiser.
     */
    private static void wrapAsBatch(TypedMessageBuilder<Object> message, JsonNode given, Schemas.Codec codec)
            throws Exception {
        if (!Schema.BYTES.equals(codec.schema())) {
            throw new IllegalArgumentException("a batch of one cannot have a schema");
        }
        MessageMetadata metadata = metadata(message);
        byte[] value = given.has("value_base64") ? given.get("value_base64").binaryValue()
                : given.path("value").asText("").getBytes(StandardCharsets.UTF_8);
        metadata.setNullValue(given.path("value").isNull());
        ByteBuf batch = Commands.serializeSingleMessageInBatchWithPayload(
                metadata, Unpooled.wrappedBuffer(value), Unpooled.buffer());
        metadata.clearProperties().clearEventTime().clearNullValue().clearNullPartitionKey();
        metadata.setNumMessagesInBatch(1);
        message.value(ByteBufUtil.getBytes(batch));
    }

    private static MessageMetadata metadata(TypedMessageBuilder<?> message) {
        return ((TypedMessageBuilderImpl<?>) message).getMetadataBuilder();
    }
}
