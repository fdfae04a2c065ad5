import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.AuthenticationFactory;
import org.apache.pulsar.client.api.ClientBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.PulsarClientException;

/** Makes clients from a request's "connection": {"url", "token", "tls_ca", "tls_cert", "tls_key"}. */
final class Clients {
    private static final Map<String, PulsarClient> SHARED = new HashMap<>();

    static synchronized PulsarClient shared(JsonNode request) throws PulsarClientException {
        boolean transactions = request.has("transaction");
        String key = transactions + request.required("connection").toString();
        if (!SHARED.containsKey(key)) {
            SHARED.put(key, builder(request).enableTransaction(transactions).build());
        }
        return SHARED.get(key);
    }

    static ClientBuilder builder(JsonNode request) throws PulsarClientException {
        JsonNode connection = request.required("connection");
        ClientBuilder builder = PulsarClient.builder()
                .serviceUrl(connection.required("url").asText())
                .ioThreads(1)
                .listenerThreads(1)
                .operationTimeout(60, TimeUnit.SECONDS)
                .maxBackoffInterval(1, TimeUnit.SECONDS);
        if (connection.get("url").asText().contains("//127.0.0.1:")) {
            // The resolver would open a UDP port on every interface.
            builder.dnsLookupBind("127.0.0.1", 0);
        }
        if (connection.has("token")) {
            builder.authentication(AuthenticationFactory.token(connection.get("token").asText()));
        }
        if (connection.has("tls_ca")) {
            builder.tlsTrustCertsFilePath(connection.get("tls_ca").asText()).enableTlsHostnameVerification(true);
        }
        if (connection.has("tls_cert")) {
            builder.authentication(AuthenticationFactory.TLS(
                    connection.get("tls_cert").asText(), connection.required("tls_key").asText()));
        }
        return builder;
    }
}
