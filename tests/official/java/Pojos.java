import com.fasterxml.jackson.annotation.JsonProperty;
import java.util.Arrays;
import java.util.Date;
import java.util.List;
import java.util.Map;

/** Classes whose JSON differs from the schema that Java derives from them. */
final class Pojos {
    static final class Event {
        public Date at = new Date(1_709_210_096_789L);
        public Map<String, Object> details = Map.of("n", 3);
        public List<String> tags = Arrays.asList("a", null);
        public double ratio = Double.NaN;
        @JsonProperty("order_id")
        public long orderId;
        private int withoutGetter;

        Event(long orderId) {
            this.orderId = orderId;
        }
    }
}
