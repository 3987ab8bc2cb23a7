import java.io.DataInputStream;
import java.net.Socket;
import java.nio.ByteBuffer;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLEngine;
import javax.net.ssl.SSLEngineResult.HandshakeStatus;

/**
 * Checks what newer clients' NIO mode relies on in TLS 1.3: unwrapping the broker's last record
 * itself reports that it is the client's turn. If a task comes between, they read again, and hang.
 */
final class TlsEngine extends Scenario {
    private final SSLEngine engine;

    TlsEngine(SSLContext context) {
        engine = context.createSSLEngine();
        engine.setUseClientMode(true);
    }

    public static void main(String[] arguments) throws Exception {
        new TlsEngine(Tls.context("TLSv1.3", arguments[1])).runAndExit(arguments[0]);
    }

    @Override
    void run() throws Exception {
        try (Socket socket = new Socket(factory.getHost(), factory.getPort())) {
            socket.setSoTimeout(DEADLINE_MS);
            DataInputStream input = new DataInputStream(socket.getInputStream());
            HandshakeStatus afterLastRecord = null;
            engine.beginHandshake();
            while (engine.getHandshakeStatus() != HandshakeStatus.NOT_HANDSHAKING) {
                ByteBuffer output = ByteBuffer.allocate(1 << 16);
                switch (engine.getHandshakeStatus()) {
                    case NEED_TASK -> engine.getDelegatedTask().run();
                    case NEED_UNWRAP ->
                            afterLastRecord =
                                    engine.unwrap(record(input), output).getHandshakeStatus();
                    default -> {
                        engine.wrap(ByteBuffer.allocate(0), output);
                        socket.getOutputStream().write(output.array(), 0, output.position());
                    }
                }
            }
            equal("TLSv1.3", engine.getSession().getProtocol());
            equal(HandshakeStatus.NEED_WRAP, afterLastRecord);
        }
    }

    private static ByteBuffer record(DataInputStream input) throws Exception {
        byte[] typeAndVersion = input.readNBytes(3);
        short length = input.readShort();
        ByteBuffer record = ByteBuffer.allocate(5 + length);
        return record.put(typeAndVersion).putShort(length).put(input.readNBytes(length)).flip();
    }
}
