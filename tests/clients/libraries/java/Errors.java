import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.AuthenticationFailureException;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.Method;
import com.rabbitmq.client.ShutdownSignalException;
import java.io.IOException;
import java.util.List;
import java.util.concurrent.Callable;

/** Each refusal reaches the application with its code, and the class and method at fault. */
final class Errors extends Scenario {
    public static void main(String[] arguments) {
        new Errors().runAndExit(arguments[0]);
    }

    @Override
    void run() throws Exception {
        Channel owner = channel();
        String exclusive = owner.queueDeclare().getQueue();
        owner.queueDeclare("jobs", true, false, false, null);

        Connection shared = factory.newConnection();
        refused(404, 50, 10, () -> shared.createChannel().queueDeclarePassive("missing"));
        refused(403, 40, 10, () -> shared.createChannel().exchangeDeclare("amq.mine", "direct"));
        refused(405, 60, 70, () -> shared.createChannel().basicGet(exclusive, true));
        refused(406, 50, 10, () ->
                shared.createChannel().queueDeclare("jobs", false, false, false, null));
        refused(540, 60, 110, () -> shared.createChannel().basicRecover(false));
        check(!shared.isOpen(), "a connection error left the connection open");
        equal(0L, owner.messageCount("jobs"));

        factory.setVirtualHost("nowhere");
        refused(530, 10, 40, factory::newConnection);

        factory.setPassword("wrong");
        try {
            factory.newConnection();
            throw new AssertionError("a wrong password logged in");
        } catch (AuthenticationFailureException refusal) {
            check(refusal.getMessage().startsWith("ACCESS_REFUSED"), refusal.getMessage());
        }
    }

    private static void refused(int code, int classId, int methodId, Callable<?> request)
            throws Exception {
        try {
            request.call();
            throw new AssertionError("expected a close with " + code);
        } catch (IOException failure) {
            Method reason = ((ShutdownSignalException) failure.getCause()).getReason();
            equal(List.of(code, classId, methodId), describe(reason));
        }
    }

    private static List<Integer> describe(Method reason) {
        if (reason instanceof AMQP.Channel.Close) {
            AMQP.Channel.Close close = (AMQP.Channel.Close) reason;
            return List.of(close.getReplyCode(), close.getClassId(), close.getMethodId());
        }
        AMQP.Connection.Close close = (AMQP.Connection.Close) reason;
        return List.of(close.getReplyCode(), close.getClassId(), close.getMethodId());
    }
}
