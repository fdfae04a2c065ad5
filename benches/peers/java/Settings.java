import java.util.Arrays;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.PulsarClient;

/** Words of the form NAME=VALUE. */
record Settings(Map<String, String> values) {
    static Settings of(String[] words) {
        return new Settings(Arrays.stream(words).map(word -> word.split("=", 2))
                .collect(Collectors.toMap(pair -> pair[0], pair -> pair[1])));
    }

    String text(String name) {
        if (!values.containsKey(name)) {
            throw new IllegalArgumentException("the argument " + name + "=... is missing");
        }
        return values.get(name);
    }

    int number(String name) {
        return Integer.parseInt(text(name));
    }

    boolean flag(String name) {
        return number(name) != 0;
    }

    ClientBuilder client() {
        // The resolver would open a UDP port on every interface.
        ClientBuilder builder = PulsarClient.builder().serviceUrl(text("url")).dnsLookupBind("127.0.0.1", 0)
                .ioThreads(1).listenerThreads(1);
        if (values.containsKey("ca")) {
            builder.tlsTrustCertsFilePath(text("ca")).enableTlsHostnameVerification(true);
        }
        return builder;
    }
}
