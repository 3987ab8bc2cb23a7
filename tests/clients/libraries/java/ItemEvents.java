import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.GetResponse;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;

/** An application from end to end: three services share a topic exchange across a crash. */
final class ItemEvents extends Scenario {
    private static final int EVENTS = 300;
    private static final int PREFETCH = 10;
    private static final List<String> KEYS = List.of(
            "item.price.changed", "item.stock.low", "item.created", "item.price.eu.set",
            "order.paid");
    private static final AMQP.BasicProperties JSON = new AMQP.BasicProperties.Builder()
            .contentType("application/json")
            .deliveryMode(2)
            .build();

    private final Service prices = new Service("prices", "item.price.*", KEYS.subList(0, 1));
    private final Service stock = new Service("stock", "item.stock.*", KEYS.subList(1, 2));
    private final Service audit = new Service("audit", "item.#", KEYS.subList(0, 4));
    private final List<Service> services = List.of(prices, stock, audit);
    private final boolean crash;

    private ItemEvents(boolean crash) {
        this.crash = crash;
    }

    public static void main(String[] arguments) {
        new ItemEvents(arguments[1].equals("crash")).runAndExit(arguments[0]);
    }

    @Override
    void run() throws Exception {
        Channel setup = channel();
        setup.exchangeDeclare("items", "topic", true);
        for (Service service : services) {
            setup.queueDeclare(service.queue, true, false, false, null);
            setup.queueBind(service.queue, "items", service.pattern);
        }

        // Half is published and a quarter handled, so some events are unacked and some still ready.
        List<Channel> channels = publishAndHandle(0, EVENTS / 2, 4);
        check(setup.messageCount("audit") > 0, "prefetch held nothing back");
        if (crash) {
            restartBroker("SIGKILL");
        } else {
            disconnect(channels);
        }

        disconnect(publishAndHandle(EVENTS / 2, EVENTS, 1));
        for (Service service : services) {
            equal(service.expected, service.handled);
            equal(List.of(), drain(channel(), service.queue));
        }
    }

    private List<Channel> publishAndHandle(int from, int to, int share) throws Exception {
        List<Channel> channels = List.of(channel(), channel(), channel(), channel());
        Channel publisher = channels.get(0);
        publisher.confirmSelect();
        for (int id = from; id < to; id++) {
            publisher.basicPublish("items", key(id), JSON, bytes(event(id)));
        }
        publisher.waitForConfirmsOrDie(DEADLINE_MS);
        prices.push(channels.get(1), prices.expected.size() / share);
        stock.pull(channels.get(2), stock.expected.size() / share);
        audit.push(channels.get(3), audit.expected.size() / share);
        return channels;
    }

    private static void disconnect(List<Channel> channels) throws Exception {
        for (Channel channel : channels) {
            channel.close();
            channel.getConnection().close();
        }
    }

    private static String key(int id) {
        return KEYS.get(id % KEYS.size());
    }

    private static String event(int id) {
        return "{\"id\": " + id + ", \"key\": \"" + key(id) + "\"}";
    }

    /** Handles each event once, as a real service must: a repeat is known by its id. */
    private static final class Service {
        final String queue;
        final String pattern;
        final List<String> expected = new ArrayList<>();
        final List<String> handled = new ArrayList<>();

        Service(String queue, String pattern, List<String> keys) {
            this.queue = queue;
            this.pattern = pattern;
            for (int id = 0; id < EVENTS; id++) {
                if (keys.contains(key(id))) {
                    expected.add(event(id));
                }
            }
        }

        void push(Channel channel, int total) throws Exception {
            channel.basicQos(PREFETCH);
            BlockingQueue<Delivery> deliveries = consume(channel, queue);
            while (handled.size() < total) {
                Delivery delivery = next(deliveries);
                check(deliveries.size() < PREFETCH, "prefetch was exceeded");
                handle(channel, delivery);
            }
        }

        void pull(Channel channel, int total) throws Exception {
            while (handled.size() < total) {
                GetResponse got = channel.basicGet(queue, false);
                check(got != null, "a confirmed event is missing from " + queue);
                handle(channel, new Delivery(got.getEnvelope(), got.getProps(), got.getBody()));
            }
        }

        private void handle(Channel channel, Delivery delivery) throws Exception {
            String event = text(delivery.getBody());
            equal("application/json", delivery.getProperties().getContentType());
            if (handled.contains(event)) {
                check(delivery.getEnvelope().isRedeliver(), "an unflagged repeat of " + event);
            } else {
                handled.add(event);
            }
            channel.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
        }
    }
}
