import com.fasterxml.jackson.databind.JsonNode;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.schema.SchemaType;

/** Schemas as the Kafka Connect adaptor registers them, and so Debezium: they pass a converter's bytes on. */
final class Connectors {
    private record Converted(SchemaInfo getSchemaInfo) implements Schema<Object> {
        @Override
        public byte[] encode(Object bytes) {
            return (byte[]) bytes;
        }

        @Override
        public Schema<Object> clone() {
            return this;
        }
    }

    /** Confluent's magic byte, and the id of a schema in its registry. */
    private static final byte[] HEADER = {0, 0, 0, 0, 2};

    /** The definition is registered as it is given, like those of the C++, Node and Rust clients. */
    static Schemas.Codec avro(String definition, Schemas.FromJson bare) {
        return new Schemas.Codec(schema(SchemaType.AVRO, definition, HEADER.length), value -> {
            byte[] datum = (byte[]) bare.convert(value);
            return ByteBuffer.allocate(HEADER.length + datum.length).put(HEADER).put(datum).array();
        });
    }

    static Schemas.Codec json(JsonNode definition) {
        return new Schemas.Codec(schema(SchemaType.JSON, definition.toString(), 0), Official.JSON::writeValueAsBytes);
    }

    private static Schema<Object> schema(SchemaType type, String definition, int offset) {
        return new Converted(SchemaInfo.builder().name("Kafka").type(type)
                .schema(definition.getBytes(StandardCharsets.UTF_8))
                .properties(Map.of("__AVRO_READ_OFFSET__", Integer.toString(offset))).build());
    }
}
