// Prints one JSON line for each message, as encoded by the Schema classes of Pulsar's Java client.
// From the repository's root:
//
//   java -Dfile.encoding=UTF-8 -cp "$(scripts/pulsar classpath)" pulsar-schema/tests/java/WriteFixtures.java \
//       > pulsar-schema/tests/java/fixtures.jsonl

import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.core.json.JsonWriteFeature;
import com.google.protobuf.ListValue;
import com.google.protobuf.Struct;
import java.io.ByteArrayOutputStream;
import java.math.BigDecimal;
import java.nio.charset.Charset;
import java.time.*;
import java.util.*;
import org.apache.avro.Conversions;
import org.apache.avro.generic.*;
import org.apache.avro.io.*;
import org.apache.avro.reflect.*;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.SchemaDefinition;
import org.apache.pulsar.client.impl.schema.*;
import org.apache.pulsar.common.schema.*;

public class WriteFixtures {
    static final ObjectMapper JSON = new ObjectMapper();
    static final Instant WHEN = Instant.parse("2024-02-29T12:34:56.789Z");

    public enum Status { NEW, PAID }

    public static class Customer {
        public long id = 42;
        public String name = "Zoë";
        public Customer referrer;
    }

    public static class Line {
        public String sku = "A-1";
        public int count = 3;
    }

    public static class Order {
        public Customer customer = new Customer();
        public List<Line> lines = List.of(new Line(), new Line());
        public Map<String, Double> rates = Map.of("vat", 0.19);
        public Status status = Status.PAID;
        public byte[] blob = {0, -1, 2};
        public String note;
        public boolean rush = true;
        public float weight = 0.1f;
        public BigDecimal total = new BigDecimal("12345678901234567890.10");

        Order() {
            customer.referrer = new Customer();
            customer.referrer.id = -1;
        }
    }

    public static class Times {
        public Instant at = WHEN;
        public LocalDate day = LocalDate.of(1969, 7, 20);
        public LocalTime time = LocalTime.of(1, 2, 3, 4_000_000);
        public LocalDateTime local = LocalDateTime.of(2024, 2, 29, 12, 0, 1);
        public UUID id = UUID.fromString("123e4567-e89b-12d3-a456-426614174000");
    }

    public static class Quirks {
        public short small = -2;
        public char letter = 'A';
        public byte tiny = -3;
        public int[] numbers = {1, -1};
        public Map<Integer, String> byNumber = Map.of(7, "seven");
        @AvroDefault("\"none\"") public String label = "set";
    }

    public static class V1 {
        public int id = 1;
        public String name = "one";
        public float score = 0.5f;
        public List<Line> legacy = List.of(new Line());
    }

    public static class V2 {
        public long id = 2;
        public String name = "two";
        public float score = 1.5f;
        @AvroDefault("\"NEW\"") public Status status = Status.PAID;
    }

    @AvroAlias(alias = "V1")
    @AvroAlias(alias = "V2")
    public static class V3 {
        public long id = 3;
        @AvroAlias(alias = "name") public String title = "three";
        public double score = 2.5;
        @AvroDefault("\"NEW\"") public Status status = Status.PAID;
        @AvroDefault("[\"x\"]") public List<String> tags = List.of();
        @Nullable public String note = "n";
    }

    public static void main(String[] args) throws Exception {
        primitives();
        records();
        evolution();
        keyValues();
        protobuf();
    }

    static void primitives() throws Exception {
        write("bytes", Schema.BYTES, new byte[] {0, -1});
        write("string", Schema.STRING, "Grüße 🌍");
        for (String charset : List.of("UTF-16", "UTF-16LE", "UTF-32", "ISO-8859-1", "windows-1252")) {
            write("string-" + charset, new StringSchema(Charset.forName(charset)), "Grüße");
        }
        write("string-Shift_JIS", new StringSchema(Charset.forName("Shift_JIS")), "日本");
        write("bool", Schema.BOOL, true);
        write("int8", Schema.INT8, (byte) -8);
        write("int16", Schema.INT16, (short) -1600);
        write("int32", Schema.INT32, -320_000);
        write("int64", Schema.INT64, Long.MIN_VALUE);
        write("float", Schema.FLOAT, 0.1f);
        write("double", Schema.DOUBLE, Double.NEGATIVE_INFINITY);
        write("date", Schema.DATE, Date.from(WHEN));
        write("time", Schema.TIME, new java.sql.Time(3_723_004));
        write("timestamp", Schema.TIMESTAMP, java.sql.Timestamp.from(WHEN));
        write("instant", Schema.INSTANT, Instant.parse("1969-12-31T23:59:59.000000001Z"));
        write("local-date", Schema.LOCAL_DATE, LocalDate.of(1969, 7, 20));
        write("local-time", Schema.LOCAL_TIME, LocalTime.of(23, 59, 59, 999_999_999));
        write("local-date-time", Schema.LOCAL_DATE_TIME, LocalDateTime.of(1960, 1, 2, 3, 4, 5, 6));
    }

    static void records() throws Exception {
        write("avro", Schema.AVRO(Order.class), new Order());
        write("json", Schema.JSON(Order.class), new Order());
        write("avro-quirks", Schema.AVRO(Quirks.class), new Quirks());
        write("json-quirks", Schema.JSON(Quirks.class), new Quirks());
        var times = SchemaDefinition.<Times>builder().withPojo(Times.class).withJSR310ConversionEnabled(true);
        write("avro-times", Schema.AVRO(times.build()), new Times());
        write("json-times", Schema.JSON(times.build()), new Times());

        // What reflection does not generate, and the names and defaults that older clients did.
        String definition = """
            {"type":"record","name":"Rare","namespace":"shop.Outer$","fields":[
              {"name":"this$0","type":"int","default":null},
              {"name":"größe","type":{"type":"fixed","name":"Pair","size":2}},
              {"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":50,"scale":4}},
              {"name":"fee","type":{"type":"fixed","name":"Fee","size":8,"logicalType":"decimal",
                "precision":18,"scale":2}},
              {"name":"free","type":{"type":"bytes","logicalType":"big-decimal"}},
              {"name":"id","type":{"type":"fixed","name":"Id","size":16,"logicalType":"uuid"}},
              {"name":"nanos","type":{"type":"long","logicalType":"timestamp-nanos"}},
              {"name":"either","type":{"type":"array","items":["null","long","string","Pair"]}}]}""";
        var schema = new org.apache.avro.Schema.Parser(org.apache.avro.NameValidator.NO_VALIDATION)
            .setValidateDefaults(false).parse(definition);
        var model = new GenericData();
        model.addLogicalTypeConversion(new Conversions.DecimalConversion());
        model.addLogicalTypeConversion(new Conversions.BigDecimalConversion());
        model.addLogicalTypeConversion(new Conversions.UUIDConversion());
        var pair = new GenericData.Fixed(schema.getField("größe").schema(), new byte[] {1, 2});
        var rare = new GenericData.Record(schema);
        Object[] values = {5, pair, new BigDecimal("-1234567890123456789012345678901234567890.1230"),
            new BigDecimal("-0.05"), new BigDecimal("1.250"), new Times().id, 1L,
            Arrays.asList(null, 7L, "s", pair)};
        for (int i = 0; i < values.length; i++) {
            rare.put(i, values[i]);
        }
        var bytes = new ByteArrayOutputStream();
        // This encoder writes arrays as blocks with a size, which Pulsar's own does not.
        var encoder = EncoderFactory.get().blockingBinaryEncoder(bytes, null);
        new GenericDatumWriter<>(schema, model).write(rare, encoder);
        encoder.flush();
        var info = Schema.AVRO(SchemaDefinition.builder().withJsonDef(definition).build()).getSchemaInfo();
        print("avro-rare", info, bytes.toByteArray(), Map.of());
    }

    /** Each version comes with what Java makes of it when it reads with the third. */
    static void evolution() throws Exception {
        var reader = avro(strict(V3.class));
        for (Object value : List.of(new V1(), new V2(), new V3())) {
            Schema<Object> writer = strict(value.getClass());
            byte[] payload = writer.encode(value);
            Object read = new GenericDatumReader<>(avro(writer), reader)
                .read(null, DecoderFactory.get().binaryDecoder(payload, null));
            print("avro-" + value.getClass().getSimpleName(), writer.getSchemaInfo(), payload,
                Map.of("as_v3", JSON.readTree(read.toString())));
        }
    }

    static void keyValues() throws Exception {
        var line = Schema.AVRO(Line.class);
        var inline = Schema.KeyValue(new StringSchema(Charset.forName("UTF-16")), line);
        write("inline", inline, new KeyValue<>("k", new Line()));
        write("inline-null-key", inline, new KeyValue<>(null, new Line()));
        write("inline-null-value", inline, new KeyValue<>("k", null));
        write("inline-bytes", Schema.KV_BYTES(), new KeyValue<>(new byte[] {-1}, new byte[0]));
        var separated = Schema.KeyValue(line, Schema.JSON(Line.class), KeyValueEncodingType.SEPARATED);
        print("separated", separated.getSchemaInfo(), separated.encode(new KeyValue<>(new Line(), new Line())),
            Map.of("key", line.encode(new Line())));

        byte[] ids = KeyValue.generateKVSchemaId(new byte[] {1}, new byte[] {2, 3});
        var external = SchemaInfo.builder().name("").type(SchemaType.EXTERNAL).schema(new byte[0]).build();
        print("external", external, line.encode(new Line()),
            Map.of("schema_id", SchemaIdUtil.addMagicHeader(new byte[] {2, 3}, false)));
        print("external-inline",
            KeyValueSchemaInfo.encodeKeyValueSchemaInfo("kv", external, external, KeyValueEncodingType.INLINE),
            KeyValue.encode(9, Schema.INT32, new Line(), line),
            Map.of("schema_id", SchemaIdUtil.addMagicHeader(ids, true)));
    }

    /** Protobuf's own generated classes serve as messages, so that no protoc is needed. */
    static void protobuf() throws Exception {
        var type = com.google.protobuf.Type.newBuilder().setName("T").addOneofs("o")
            .addFields(com.google.protobuf.Field.newBuilder().setNumber(-4).setPacked(true).setKindValue(9))
            .setSourceContext(com.google.protobuf.SourceContext.newBuilder().setFileName("f")).build();
        write("native", Schema.PROTOBUF_NATIVE(com.google.protobuf.Type.class), type);
        var number = com.google.protobuf.Value.newBuilder().setNumberValue(1.5).build();
        var list = com.google.protobuf.Value.newBuilder().setListValue(ListValue.newBuilder().addValues(number));
        write("native-map", Schema.PROTOBUF_NATIVE(Struct.class),
            Struct.newBuilder().putFields("b", list.build()).putFields("a", number).build());
        var when = com.google.protobuf.Timestamp.newBuilder()
            .setSeconds(WHEN.getEpochSecond()).setNanos(WHEN.getNano()).build();
        write("native-timestamp", Schema.PROTOBUF_NATIVE(com.google.protobuf.Timestamp.class), when);
        write("protobuf", Schema.PROTOBUF(com.google.protobuf.Timestamp.class), when);
    }

    static Schema<Object> strict(Class<?> pojo) {
        return Schema.AVRO(SchemaDefinition.builder().withPojo(pojo).withAlwaysAllowNull(false).build());
    }

    static org.apache.avro.Schema avro(Schema<?> schema) {
        return new org.apache.avro.Schema.Parser().parse(schema.getSchemaInfo().getSchemaDefinition());
    }

    static <T> void write(String name, Schema<T> schema, T value) throws Exception {
        print(name, schema.getSchemaInfo(), schema.encode(value), Map.of());
    }

    /** Jackson writes byte arrays as base64. `file` is the schema as `pulsar-admin schemas get` shows it. */
    static void print(String name, SchemaInfo info, byte[] payload, Map<String, ?> more) throws Exception {
        var line = new LinkedHashMap<String, Object>();
        line.put("name", name);
        line.put("type", info.getType().name());
        line.put("payload", payload);
        line.putAll(more);
        line.put("definition", info.getSchema());
        line.put("properties", new TreeMap<>(info.getProperties() == null ? Map.of() : info.getProperties()));
        line.put("file", SchemaUtils.jsonifySchemaInfoWithVersion(new SchemaInfoWithVersion(0, info)));
        System.out.println(JSON.writer().with(JsonWriteFeature.ESCAPE_NON_ASCII).writeValueAsString(line));
    }
}
