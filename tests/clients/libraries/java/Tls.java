import com.rabbitmq.client.Channel;
import java.io.FileInputStream;
import java.io.InputStream;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.List;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/** Publishes and gets over TLS. Takes a version of TLS, "nio" or "blocking", and a CA file. */
final class Tls extends Scenario {
    public static void main(String[] arguments) throws Exception {
        Tls scenario = new Tls();
        scenario.factory.useSslProtocol(context(arguments[1], arguments[3]));
        if (arguments[2].equals("nio")) {
            scenario.factory.useNio();
        }
        scenario.runAndExit(arguments[0]);
    }

    static SSLContext context(String version, String caFile) throws Exception {
        KeyStore trusted = KeyStore.getInstance(KeyStore.getDefaultType());
        trusted.load(null, null);
        try (InputStream pem = new FileInputStream(caFile)) {
            CertificateFactory reader = CertificateFactory.getInstance("X.509");
            trusted.setCertificateEntry("ca", reader.generateCertificate(pem));
        }
        TrustManagerFactory trust = TrustManagerFactory.getInstance("PKIX");
        trust.init(trusted);
        SSLContext context = SSLContext.getInstance(version);
        context.init(null, trust.getTrustManagers(), null);
        return context;
    }

    @Override
    void run() throws Exception {
        // A second connection is the one that would resume a session.
        for (String body : List.of("first", "second")) {
            Channel channel = channel();
            channel.queueDeclare("orders", true, false, false, null);
            publish(channel, "orders", body);
            equal(List.of(body), drain(channel, "orders"));
            channel.getConnection().close();
        }
    }
}
