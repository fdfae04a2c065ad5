import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.time.Instant;

/** The checksum that the README defines, and in the latency race each message's delay in microseconds. */
final class Tally {
    private long checksum;
    private final StringBuilder delays = new StringBuilder();

    void add(byte[] key, long value) {
        long both = words(ByteBuffer.wrap(key)) * 31 + value;
        checksum += both ^ both >>> 29;
    }

    void addDelay(ByteBuffer payload) {
        long now = micros();
        delays.append(' ').append(now - payload.order(ByteOrder.LITTLE_ENDIAN).getLong(payload.position()));
    }

    static long micros() {
        Instant now = Instant.now();
        return now.getEpochSecond() * 1_000_000 + now.getNano() / 1000;
    }

    static long words(String text) {
        return words(ByteBuffer.wrap(text.getBytes(StandardCharsets.UTF_8)));
    }

    static long words(ByteBuffer bytes) {
        long sum = bytes.remaining();
        if (sum < 8) {
            for (int at = bytes.position(); at < bytes.limit(); at++) {
                sum = sum << 8 | bytes.get(at) & 0xff;
            }
            return sum;
        }
        bytes.order(ByteOrder.LITTLE_ENDIAN);
        int last = bytes.limit() - 8;
        for (int at = bytes.position(); at < last; at += 8) {
            sum += bytes.getLong(at);
        }
        return sum + bytes.getLong(last);
    }

    @Override
    public String toString() {
        return Long.toUnsignedString(checksum) + delays;
    }
}
