import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Delivery;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/** Prefetch, the ways to settle a delivery, and cancellation. */
final class Consuming extends Scenario {
    public static void main(String[] arguments) {
        new Consuming().runAndExit(arguments[0]);
    }

    @Override
    void run() throws Exception {
        Channel operator = channel();
        operator.queueDeclare("jobs", true, false, false, null);
        publish(operator, "jobs", "a", "b", "c", "d", "e");

        Channel worker = channel();
        worker.basicQos(2);
        BlockingQueue<Delivery> deliveries = consume(worker, "jobs");
        expect(deliveries, 1, "a", false);
        expect(deliveries, 2, "b", false);
        equal(3L, operator.messageCount("jobs"));
        equal(1L, operator.consumerCount("jobs"));

        worker.basicAck(1, false);
        expect(deliveries, 3, "c", false);
        worker.basicNack(2, false, true);
        expect(deliveries, 4, "b", true);
        worker.basicReject(3, false);
        expect(deliveries, 5, "d", false);
        worker.basicRecover();
        expect(deliveries, 6, "b", true);
        expect(deliveries, 7, "d", true);
        worker.basicAck(7, true);
        expect(deliveries, 8, "e", false);
        worker.basicAck(8, false);
        worker.close();
        equal(List.of(), drain(operator, "jobs"));

        BlockingQueue<String> cancelled = new LinkedBlockingQueue<>();
        String consumerTag = channel().basicConsume("jobs", (tag, delivery) -> {}, cancelled::add);
        operator.queueDelete("jobs");
        equal(consumerTag, next(cancelled));
    }

    private static void expect(
            BlockingQueue<Delivery> deliveries, long tag, String body, boolean redelivered)
            throws InterruptedException {
        Delivery delivery = next(deliveries);
        equal(body, text(delivery.getBody()));
        equal(tag, delivery.getEnvelope().getDeliveryTag());
        equal(redelivered, delivery.getEnvelope().isRedeliver());
    }
}
