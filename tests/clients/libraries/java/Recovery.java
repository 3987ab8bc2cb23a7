import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.Recoverable;
import com.rabbitmq.client.RecoveryListener;
import com.rabbitmq.client.ShutdownSignalException;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/** The client's automatic recovery carries a consumer across a clean restart. */
final class Recovery extends Scenario {
    public static void main(String[] arguments) {
        new Recovery().runAndExit(arguments[0]);
    }

    @Override
    void run() throws Exception {
        factory.setAutomaticRecoveryEnabled(true);
        factory.setNetworkRecoveryInterval(100);
        Connection connection = factory.newConnection();
        Channel channel = connection.createChannel();
        channel.exchangeDeclare("events", "topic");
        String queue = channel.queueDeclare().getQueue();
        channel.queueBind(queue, "events", "item.#");
        BlockingQueue<Delivery> deliveries = consume(channel, queue);

        BlockingQueue<ShutdownSignalException> closes = new LinkedBlockingQueue<>();
        BlockingQueue<Recoverable> recoveries = new LinkedBlockingQueue<>();
        connection.addShutdownListener(closes::add);
        ((Recoverable) connection).addRecoveryListener(new RecoveryListener() {
            @Override
            public void handleRecoveryStarted(Recoverable recovered) {}

            @Override
            public void handleRecovery(Recoverable recovered) {
                recoveries.add(recovered);
            }
        });

        restartBroker("SIGTERM");
        AMQP.Connection.Close close = (AMQP.Connection.Close) next(closes).getReason();
        equal(AMQP.CONNECTION_FORCED, close.getReplyCode());
        next(recoveries);
        channel.basicPublish("events", "item.created", null, bytes("after the restart"));
        equal("after the restart", text(next(deliveries).getBody()));
    }
}
