import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.GetResponse;
import com.rabbitmq.client.MessageProperties;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/** A program that test_java.py runs with a broker's URL. It passes by exiting with 0. */
abstract class Scenario {
    static final int DEADLINE_MS = 10_000;

    private static final BufferedReader HARNESS =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

    final ConnectionFactory factory = new ConnectionFactory();

    abstract void run() throws Exception;

    /** Exits explicitly, because open connections would keep the JVM alive. */
    final void runAndExit(String url) {
        try {
            factory.setUri(url);
            factory.setAutomaticRecoveryEnabled(false);
            factory.setChannelRpcTimeout(DEADLINE_MS);
            run();
            System.exit(0);
        } catch (Exception | AssertionError failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    /** Opens a channel on a connection of its own. */
    final Channel channel() throws Exception {
        Connection connection = factory.newConnection();
        return connection.createChannel();
    }

    /** Has the test end the broker with SIGKILL or SIGTERM and start it on the same port. */
    static void restartBroker(String signal) throws IOException {
        System.out.println(signal);
        equal("restarted", HARNESS.readLine());
    }

    /** Publishes persistent messages straight to a queue, and waits for their confirms. */
    static void publish(Channel channel, String queue, String... bodies) throws Exception {
        channel.confirmSelect();
        AMQP.BasicProperties persistent = MessageProperties.PERSISTENT_BASIC;
        for (String body : bodies) {
            channel.basicPublish("", queue, persistent, bytes(body));
        }
        channel.waitForConfirmsOrDie(DEADLINE_MS);
    }

    /** Starts a consumer with manual acks, and returns where its deliveries arrive. */
    static BlockingQueue<Delivery> consume(Channel channel, String queue) throws IOException {
        BlockingQueue<Delivery> deliveries = new LinkedBlockingQueue<>();
        channel.basicConsume(queue, false, (tag, delivery) -> deliveries.add(delivery), tag -> {});
        return deliveries;
    }

    /** Takes every message that is ready, and returns the bodies. */
    static List<String> drain(Channel channel, String queue) throws IOException {
        List<String> bodies = new ArrayList<>();
        for (GetResponse got; (got = channel.basicGet(queue, true)) != null; ) {
            bodies.add(text(got.getBody()));
        }
        return bodies;
    }

    static <T> T next(BlockingQueue<T> arrivals) throws InterruptedException {
        T arrival = arrivals.poll(DEADLINE_MS, TimeUnit.MILLISECONDS);
        check(arrival != null, "nothing arrived in time");
        return arrival;
    }

    static byte[] bytes(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    static String text(byte[] bytes) {
        return new String(bytes, StandardCharsets.UTF_8);
    }

    static void equal(Object expected, Object actual) {
        check(Objects.deepEquals(expected, actual), "expected " + expected + ", got " + actual);
    }

    static void check(boolean condition, String complaint) {
        if (!condition) {
            throw new AssertionError(complaint);
        }
    }
}
