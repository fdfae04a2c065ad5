import java.nio.charset.StandardCharsets;
import java.util.Random;
import org.apache.pulsar.client.api.Schema;
import org.apache.pulsar.client.api.schema.SchemaDefinition;

/** What the batched workloads carry, as JSON or as Avro. */
public final class Event {
    private static final String[] ACTIONS = {"view", "search", "add_to_cart", "checkout", "refund", "review"};

    public long id;
    public long time;
    public String user;
    public String action;
    public String session;
    public String item;
    public int quantity;
    public int cents;
    public boolean ok;

    static Schema<Event> schema() {
        return Schema.AVRO(SchemaDefinition.<Event>builder().withPojo(Event.class).withAlwaysAllowNull(false).build());
    }

    static Event random(Random random, long id, String user) {
        var event = new Event();
        event.id = id;
        event.time = 1_700_000_000_000L + id * 7 + random.nextInt(7);
        event.user = user;
        event.action = ACTIONS[random.nextInt(ACTIONS.length)];
        event.session = Long.toHexString(random.nextLong());
        event.item = "sku-" + random.nextInt(100_000);
        event.quantity = 1 + random.nextInt(9);
        event.cents = random.nextInt(100_000);
        event.ok = random.nextBoolean();
        return event;
    }

    byte[] json() {
        return ("{\"id\":" + id + ",\"time\":" + time + ",\"user\":\"" + user + "\",\"action\":\"" + action
                + "\",\"session\":\"" + session + "\",\"item\":\"" + item + "\",\"quantity\":" + quantity
                + ",\"cents\":" + cents + ",\"ok\":" + ok + "}").getBytes(StandardCharsets.UTF_8);
    }

    long sum() {
        return id + time + quantity + cents + (ok ? 1 : 0)
                + Tally.words(user) + Tally.words(action) + Tally.words(session) + Tally.words(item);
    }
}
