import com.rabbitmq.client.BuiltinExchangeType;
import com.rabbitmq.client.Channel;
import java.util.List;

/** Declares, binds and deletes, with and without waiting for the replies. */
final class Topology extends Scenario {
    public static void main(String[] arguments) {
        new Topology().runAndExit(arguments[0]);
    }

    @Override
    void run() throws Exception {
        Channel channel = channel();
        channel.confirmSelect();
        routes(channel, BuiltinExchangeType.DIRECT, "order.paid", List.of("order.paid"));
        routes(channel, BuiltinExchangeType.TOPIC, "order.#", List.of("order", "order.paid"));
        routes(channel, BuiltinExchangeType.FANOUT, "", List.of("order", "order.paid", "item"));
        noWaitFormsAct(channel);
        channel.getConnection().close();
    }

    private static void routes(
            Channel channel, BuiltinExchangeType type, String binding, List<String> expected)
            throws Exception {
        channel.exchangeDeclare("events", type);
        String queue = channel.queueDeclare().getQueue();
        check(queue.startsWith("amq.gen-"), queue);
        channel.queueBind(queue, "events", binding);
        for (String key : List.of("order", "order.paid", "item")) {
            channel.basicPublish("events", key, null, bytes(key));
        }
        channel.queueUnbind(queue, "events", binding);
        channel.basicPublish("events", "order.paid", null, bytes("after the unbind"));
        channel.waitForConfirmsOrDie(DEADLINE_MS);
        equal(expected, drain(channel, queue));
        channel.exchangeDelete("events", true);
    }

    private static void noWaitFormsAct(Channel channel) throws Exception {
        channel.exchangeDeclareNoWait("quiet", "fanout", true, false, false, null);
        channel.queueDeclareNoWait("jobs", true, false, false, null);
        channel.queueBindNoWait("jobs", "quiet", "", null);
        channel.basicPublish("quiet", "", null, bytes("routed"));
        channel.waitForConfirmsOrDie(DEADLINE_MS);
        equal(1, channel.queuePurge("jobs").getMessageCount());

        publish(channel, "jobs", "deleted");
        channel.queueDeleteNoWait("jobs", false, false);
        channel.exchangeDeleteNoWait("quiet", true);
        equal(0, channel.queueDeclare("jobs", false, false, false, null).getMessageCount());
        channel.exchangeDeclare("quiet", "topic");
    }
}
