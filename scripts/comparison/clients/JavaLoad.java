import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import java.util.Arrays;
import java.util.Locale;
import java.util.Random;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;

/** What pika_load.py does, with the stock Java client. */
public final class JavaLoad {
    private static final String QUEUE = "leveret-bench-java";
    private static final int PREFETCH = 200;
    private static final int IN_FLIGHT = 1000;
    private static final long PATIENCE_MS = 30_000;
    // The compiler shares the core, and needs this long.
    private static final double WARM_UP_SECONDS = 3;

    private final byte[] body = new byte[1024];
    private final Semaphore room = new Semaphore(IN_FLIGHT);
    private final Channel publisher;
    private final boolean confirmed;

    private JavaLoad(Channel publisher, Channel consumer, boolean confirmed) throws Exception {
        this.publisher = publisher;
        this.confirmed = confirmed;
        new Random().nextBytes(body);
        publisher.queueDeclare(QUEUE, true, false, false, null);
        if (confirmed) {
            publisher.confirmSelect();
        }
        consumer.basicQos(PREFETCH);
        consumer.basicConsume(QUEUE, false, (tag, delivery) -> {
            if (!Arrays.equals(delivery.getBody(), body)) {
                System.err.println("a body has changed");
                System.exit(1);
            }
            consumer.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
            room.release();
        }, tag -> { });
    }

    private void awaitRoom(int messages) throws InterruptedException {
        if (!room.tryAcquire(messages, PATIENCE_MS, TimeUnit.MILLISECONDS)) {
            throw new IllegalStateException("a message is missing");
        }
    }

    /** Returns how many messages were published, once all of them have been delivered. */
    private long runFor(double seconds) throws Exception {
        var properties = new AMQP.BasicProperties.Builder().deliveryMode(confirmed ? 2 : 1).build();
        long count = 0;
        for (long end = System.nanoTime() + (long) (seconds * 1e9); System.nanoTime() < end; count++) {
            awaitRoom(1);
            publisher.basicPublish("", QUEUE, properties, body);
            if (confirmed) {
                publisher.waitForConfirmsOrDie(PATIENCE_MS);
            }
        }
        awaitRoom(IN_FLIGHT);
        room.release(IN_FLIGHT);
        return count;
    }

    public static void main(String[] arguments) throws Exception {
        var factory = new ConnectionFactory();
        factory.setUri(arguments[0]);
        try (Connection out = factory.newConnection(); Connection in = factory.newConnection()) {
            boolean confirmed = Arrays.asList(arguments).contains("confirmed");
            var load = new JavaLoad(out.createChannel(), in.createChannel(), confirmed);
            load.runFor(WARM_UP_SECONDS);
            System.err.println("timing started");
            long started = System.nanoTime();
            long count = load.runFor(Double.parseDouble(arguments[1]));
            double seconds = (System.nanoTime() - started) / 1e9;
            System.err.println("timing ended");
            load.publisher.queueDelete(QUEUE);
            System.out.printf(Locale.ROOT, "{\"count\": %d, \"seconds\": %f}%n", count, seconds);
        }
    }
}
