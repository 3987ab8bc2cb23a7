import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.GetResponse;
import com.rabbitmq.client.Return;
import com.rabbitmq.client.impl.LongStringHelper;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Date;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.IntStream;

/** Bodies, headers, returns and confirms. */
final class Publishing extends Scenario {
    public static void main(String[] arguments) {
        new Publishing().runAndExit(arguments[0]);
    }

    @Override
    void run() throws Exception {
        Channel channel = channel();
        channel.confirmSelect();
        channel.queueDeclare("jobs", true, false, false, null);
        factory.setRequestedFrameMax(8192);
        bodiesCrossFrameSizes(channel, channel());
        headersKeepTheirTypes(channel);
        unroutableMessageIsReturned(channel);
        threadsShareAConnection(channel.getConnection());
    }

    private static void bodiesCrossFrameSizes(Channel publisher, Channel reader) throws Exception {
        for (int size : new int[] {0, 1, 8184, 8185, 131_065, 16 << 20}) {
            byte[] body = new byte[size];
            new Random(size).nextBytes(body);
            publisher.basicPublish("", "jobs", null, body);
            publisher.waitForConfirmsOrDie(DEADLINE_MS);
            equal(body, reader.basicGet("jobs", true).getBody());
        }
    }

    private static void headersKeepTheirTypes(Channel channel) throws Exception {
        Map<String, Object> headers = new HashMap<>();
        headers.put("text", LongStringHelper.asLongString("caf\u00e9"));
        headers.put("byte", (byte) -1);
        headers.put("short", (short) -2);
        headers.put("int", -3);
        headers.put("long", -4L);
        headers.put("float", 0.5f);
        headers.put("double", 0.1);
        headers.put("decimal", new BigDecimal("19.99"));
        headers.put("date", new Date(1_600_000_000_000L));
        headers.put("bytes", new byte[] {-1, 0});
        headers.put("nothing", null);
        headers.put("nested", Map.of("list", List.of(1, true)));
        AMQP.BasicProperties sent =
                new AMQP.BasicProperties.Builder().headers(headers).correlationId("c-1").build();
        channel.basicPublish("", "jobs", sent, bytes(""));
        channel.waitForConfirmsOrDie(DEADLINE_MS);

        GetResponse got = channel.basicGet("jobs", true);
        equal("c-1", got.getProps().getCorrelationId());
        equal(headers.keySet(), got.getProps().getHeaders().keySet());
        headers.forEach((name, value) -> equal(value, got.getProps().getHeaders().get(name)));
    }

    private static void unroutableMessageIsReturned(Channel channel) throws Exception {
        BlockingQueue<Return> returns = new LinkedBlockingQueue<>();
        channel.addReturnListener(returns::add);
        channel.basicPublish("amq.direct", "nobody", true, null, bytes("lost"));
        channel.waitForConfirmsOrDie(DEADLINE_MS);
        Return returned = returns.remove();
        equal(AMQP.NO_ROUTE, returned.getReplyCode());
        equal("lost", text(returned.getBody()));
    }

    private static void threadsShareAConnection(Connection connection) throws Exception {
        String[] bodies = IntStream.range(0, 250).mapToObj(String::valueOf).toArray(String[]::new);
        List<Callable<List<String>>> workers = new ArrayList<>();
        for (String queue : List.of("a", "b", "c", "d")) {
            workers.add(() -> {
                Channel channel = connection.createChannel();
                channel.queueDeclare(queue, true, false, false, null);
                publish(channel, queue, bodies);
                return drain(channel, queue);
            });
        }
        for (Future<List<String>> result : Executors.newCachedThreadPool().invokeAll(workers)) {
            equal(List.of(bodies), result.get());
        }
    }
}
