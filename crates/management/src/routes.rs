//! Every route, with the tag that it needs. Handlers apply a user's permissions inside a vhost on top of this.

use crate::api::{
    bindings, connections, exchanges, features, health, limits, login, messages, nodes, overview, parameters,
    permissions, policies, queues, users, vhosts,
};
use crate::http::{Access, Call, Handler, Port, Reply, Result, Route, Routes};
use crate::{console, definitions, metrics, repair};

const SMALL_BODY: usize = 8 * 1024;
const USUAL_BODY: usize = 1024 * 1024;
/// Room for a message of 16 MiB in base64.
const LARGE_BODY: usize = 32 * 1024 * 1024;

macro_rules! routes {
    ($($access:ident $method:ident $path:literal => $kind:ident $handler:path $(, $body_limit:ident)?;)*) => {
        &[$(Route {
            method: stringify!($method),
            path: $path,
            access: Access::$access,
            handler: routes!(@$kind $handler),
            body_limit: routes!(@limit $($body_limit)?),
        }),*]
    };
    (@limit) => { USUAL_BODY };
    (@limit $body_limit:ident) => { $body_limit };
    (@run $handler:path) => { Handler::Blocking($handler) };
    (@inline $handler:path) => { Handler::Inline($handler) };
    (@await $handler:path) => { Handler::Async(|call| Box::pin($handler(call))) };
}

#[rustfmt::skip]
pub(crate) const API: Routes = Routes { port: Port::Api, all: routes! {
    Management    GET    "/api" => run index;
    Management    GET    "/api/overview" => run overview::show;
    Anyone        GET    "/api/version" => run overview::version, SMALL_BODY;
    Management    GET    "/api/whoami" => run login::whoami;
    Management    GET    "/api/cluster-name" => run parameters::cluster_name;
    Administrator PUT    "/api/cluster-name" => run parameters::put_cluster_name;
    Monitoring    GET    "/api/nodes" => run nodes::list;
    Monitoring    GET    "/api/nodes/{node}" => run nodes::show;
    Administrator DELETE "/api/reset" => run nodes::reset_history;
    Administrator DELETE "/api/reset/{node}" => run nodes::reset_history;

    Management    GET    "/api/queues" => run queues::list;
    Management    GET    "/api/queues/detailed" => run queues::list;
    Management    GET    "/api/queues/{vhost}" => run queues::list;
    Management    GET    "/api/queues/{vhost}/{queue}" => run queues::show;
    Management    PUT    "/api/queues/{vhost}/{queue}" => run queues::put;
    Management    DELETE "/api/queues/{vhost}/{queue}" => run queues::delete;
    Management    DELETE "/api/queues/{vhost}/{queue}/contents" => run queues::purge;
    Management    POST   "/api/queues/{vhost}/{queue}/get" => await messages::get, SMALL_BODY;
    Management    GET    "/api/queues/{vhost}/{queue}/bindings" => run bindings::to_queue;
    Administrator POST   "/api/queues/{vhost}/{queue}/actions" => run queues::act;

    Management    GET    "/api/exchanges" => run exchanges::list;
    Management    GET    "/api/exchanges/{vhost}" => run exchanges::list;
    Management    GET    "/api/exchanges/{vhost}/{exchange}" => run exchanges::show;
    Management    PUT    "/api/exchanges/{vhost}/{exchange}" => run exchanges::put;
    Management    DELETE "/api/exchanges/{vhost}/{exchange}" => run exchanges::delete;
    Management    POST   "/api/exchanges/{vhost}/{exchange}/publish" => run messages::publish, LARGE_BODY;
    Management    GET    "/api/exchanges/{vhost}/{exchange}/bindings/source" => run bindings::from_exchange;
    Management    GET    "/api/exchanges/{vhost}/{exchange}/bindings/destination" => run bindings::to_exchange;

    Management    GET    "/api/bindings" => run bindings::list;
    Management    GET    "/api/bindings/{vhost}" => run bindings::list;
    Management    GET    "/api/bindings/{vhost}/e/{exchange}/{kind}/{destination}" => run bindings::between;
    Management    POST   "/api/bindings/{vhost}/e/{exchange}/{kind}/{destination}" => run bindings::create;
    Management    GET    "/api/bindings/{vhost}/e/{exchange}/{kind}/{destination}/{key}" => run bindings::show;
    Management    DELETE "/api/bindings/{vhost}/e/{exchange}/{kind}/{destination}/{key}" => run bindings::delete;

    Management    GET    "/api/connections" => run connections::list;
    Management    GET    "/api/connections/username/{user}" => run connections::list;
    Management    DELETE "/api/connections/username/{user}" => run connections::close_all_of_user;
    Management    GET    "/api/connections/{connection}" => run connections::show;
    Management    DELETE "/api/connections/{connection}" => run connections::close;
    Management    GET    "/api/connections/{connection}/channels" => run connections::channels::of_connection;
    Management    GET    "/api/channels" => run connections::channels::list;
    Management    GET    "/api/channels/{channel}" => run connections::channels::show;
    Management    GET    "/api/consumers" => run connections::consumers::list;
    Management    GET    "/api/consumers/{any_vhost}" => run connections::consumers::list;

    Management    GET    "/api/vhosts" => run vhosts::list;
    Administrator GET    "/api/vhosts/{vhost}" => run vhosts::show;
    Administrator PUT    "/api/vhosts/{name}" => run vhosts::put;
    Administrator DELETE "/api/vhosts/{name}" => run vhosts::delete;
    Management    GET    "/api/vhosts/{vhost}/connections" => run connections::list;
    Management    GET    "/api/vhosts/{vhost}/channels" => run connections::channels::list;
    Administrator GET    "/api/vhosts/{vhost}/permissions" => run permissions::list;
    Administrator GET    "/api/vhosts/{vhost}/topic-permissions" => run permissions::list_topics;
    Administrator POST   "/api/vhosts/{vhost}/deletion/protection" => run vhosts::set_protection::<true>;
    Administrator DELETE "/api/vhosts/{vhost}/deletion/protection" => run vhosts::set_protection::<false>;
    Administrator POST   "/api/vhosts/{name}/start/{node}" => run vhosts::start;

    Administrator GET    "/api/users" => run users::list;
    Administrator GET    "/api/users/without-permissions" => run users::without_permissions;
    Administrator POST   "/api/users/bulk-delete" => run users::delete_many;
    Administrator GET    "/api/users/{user}" => run users::show;
    Administrator PUT    "/api/users/{user}" => run users::put;
    Administrator DELETE "/api/users/{user}" => run users::delete;
    Administrator GET    "/api/users/{user}/permissions" => run permissions::list;
    Administrator GET    "/api/users/{user}/topic-permissions" => run permissions::list_topics;

    Anyone        GET    "/api/auth" => run login::methods, SMALL_BODY;
    Monitoring    GET    "/api/auth/attempts/{node}" => run login::attempts;
    Monitoring    DELETE "/api/auth/attempts/{node}" => run login::reset_attempts;
    Monitoring    GET    "/api/auth/attempts/{node}/source" => run login::attempts_by_source;
    Monitoring    DELETE "/api/auth/attempts/{node}/source" => run login::reset_attempts;
    Administrator GET    "/api/auth/hash_password/{password}" => run users::hash_password;

    Administrator GET    "/api/permissions" => run permissions::list;
    Administrator GET    "/api/permissions/{vhost}/{user}" => run permissions::show;
    Administrator PUT    "/api/permissions/{any_vhost}/{user}" => run permissions::put;
    Administrator DELETE "/api/permissions/{vhost}/{user}" => run permissions::delete;
    Administrator GET    "/api/topic-permissions" => run permissions::list_topics;
    Administrator GET    "/api/topic-permissions/{vhost}/{user}" => run permissions::show_topics;
    Administrator PUT    "/api/topic-permissions/{any_vhost}/{user}" => run permissions::put_topic;
    Administrator DELETE "/api/topic-permissions/{vhost}/{user}" => run permissions::delete_topics;
    Administrator GET    "/api/topic-permissions/{vhost}/{user}/{exchange}" => run permissions::show_topics;
    Administrator PUT    "/api/topic-permissions/{any_vhost}/{user}/{exchange}" => run permissions::put_topic;
    Administrator DELETE "/api/topic-permissions/{vhost}/{user}/{exchange}" => run permissions::delete_topics;

    Management    GET    "/api/vhost-limits" => run limits::of_vhosts;
    Management    GET    "/api/vhost-limits/{any_vhost}" => run limits::of_vhosts;
    Administrator PUT    "/api/vhost-limits/{vhost}/{limit}" => run limits::put;
    Administrator DELETE "/api/vhost-limits/{vhost}/{limit}" => run limits::delete;
    Management    GET    "/api/user-limits" => run limits::of_users;
    Management    GET    "/api/user-limits/{user}" => run limits::of_users;
    Administrator PUT    "/api/user-limits/{user}/{limit}" => run limits::put;
    Administrator DELETE "/api/user-limits/{user}/{limit}" => run limits::delete;

    Management    GET    "/api/policies" => run policies::list::<false>;
    Management    GET    "/api/policies/{vhost}" => run policies::list::<false>;
    Policymaker   GET    "/api/policies/{vhost}/{name}" => run policies::show::<false>;
    Policymaker   PUT    "/api/policies/{vhost}/{name}" => run policies::put::<false>;
    Policymaker   DELETE "/api/policies/{vhost}/{name}" => run policies::delete::<false>;
    Management    GET    "/api/operator-policies" => run policies::list::<true>;
    Management    GET    "/api/operator-policies/{vhost}" => run policies::list::<true>;
    Administrator GET    "/api/operator-policies/{vhost}/{name}" => run policies::show::<true>;
    Administrator PUT    "/api/operator-policies/{vhost}/{name}" => run policies::put::<true>;
    Administrator DELETE "/api/operator-policies/{vhost}/{name}" => run policies::delete::<true>;

    Policymaker   GET    "/api/parameters" => run parameters::list;
    Policymaker   GET    "/api/parameters/{component}" => run parameters::list;
    Policymaker   GET    "/api/parameters/{component}/{vhost}" => run parameters::list;
    Policymaker   GET    "/api/parameters/{component}/{vhost}/{name}" => run parameters::show;
    Policymaker   PUT    "/api/parameters/{component}/{vhost}/{name}" => run parameters::put;
    Policymaker   DELETE "/api/parameters/{component}/{vhost}/{name}" => run parameters::delete;
    Policymaker   GET    "/api/global-parameters" => run parameters::list_global;
    Policymaker   GET    "/api/global-parameters/{name}" => run parameters::show_global;
    Administrator PUT    "/api/global-parameters/{name}" => run parameters::put_global;
    Administrator DELETE "/api/global-parameters/{name}" => run parameters::delete_global;

    Administrator GET    "/api/definitions" => run definitions::export_all;
    Administrator POST   "/api/definitions" => await definitions::import::post, LARGE_BODY;
    Administrator GET    "/api/all-configuration" => run definitions::export_all;
    Administrator POST   "/api/all-configuration" => await definitions::import::post, LARGE_BODY;
    Administrator GET    "/api/definitions/{vhost}" => run definitions::export_vhost;
    Administrator POST   "/api/definitions/{vhost}" => await definitions::import::post, LARGE_BODY;

    Management    GET    "/api/aliveness-test/{vhost}" => run health::aliveness;
    Management    GET    "/api/healthchecks/node" => run health::node;
    Management    GET    "/api/healthchecks/node/{node}" => run health::node;
    Management    GET    "/api/health/checks/certificate-expiration/{within}/{unit}" => run health::certificate_expiration;
    Management    GET    "/api/health/checks/alarms" => run health::alarms;
    Management    GET    "/api/health/checks/local-alarms" => run health::alarms;
    Management    GET    "/api/health/checks/port-listener/{port}" => run health::port_listener;
    Management    GET    "/api/health/checks/protocol-listener/{protocols}" => run health::protocol_listener;
    Management    GET    "/api/health/checks/virtual-hosts" => run health::ok;
    Management    GET    "/api/health/checks/node-is-quorum-critical" => run health::quorum_critical;
    Management    GET    "/api/health/checks/metadata-store/initialized" => run health::ok;
    Management    GET    "/api/health/checks/metadata-store/initialized/with-data" => run health::ok;
    Management    GET    "/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts" => run health::ok;
    Management    GET    "/api/health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}" => run health::ok;
    Management    GET    "/api/health/checks/quorum-queues-without-elected-leaders/vhost/{name}" => run health::ok;
    Management    GET    "/api/health/checks/quorum-queues-without-elected-leaders/vhost/{name}/pattern/{pattern}" => run health::ok;
    Anyone        GET    "/api/health/checks/is-in-service" => inline health::in_service, SMALL_BODY;
    Anyone        GET    "/api/health/checks/ready-to-serve-clients" => inline health::ready_to_serve, SMALL_BODY;
    Anyone        GET    "/api/health/checks/below-node-connection-limit" => inline health::below_connection_limit, SMALL_BODY;
    Anyone        GET    "/api/health/checks/reached-target-cluster-size" => inline health::ok, SMALL_BODY;

    Management    GET    "/api/feature-flags" => run features::flags;
    Administrator PUT    "/api/feature-flags/{name}/enable" => run features::enable;
    Management    GET    "/api/deprecated-features" => run features::none;
    Management    GET    "/api/deprecated-features/used" => run features::none;
    Management    GET    "/api/extensions" => run features::none;
    Monitoring    GET    "/api/shovels" => run features::none;
    Monitoring    GET    "/api/shovels/{name}" => run features::none;
    Monitoring    GET    "/api/federation-links" => run features::none;
    Monitoring    GET    "/api/federation-links/{name}" => run features::none;
    Administrator POST   "/api/rebalance/queues" => run features::rebalance;

    Anyone        GET    "/api/leveret/session" => run login::show_session, SMALL_BODY;
    Anyone        POST   "/api/leveret/session" => await login::open_session, SMALL_BODY;
    Anyone        DELETE "/api/leveret/session" => run login::close_session, SMALL_BODY;
    Administrator POST   "/api/leveret/authenticate" => await login::authenticate, SMALL_BODY;
    Administrator PUT    "/api/leveret/limits" => run nodes::put_limits;
    Administrator PUT    "/api/leveret/log-level" => run nodes::put_log_level;
    Administrator PATCH  "/api/leveret/users/{user}" => run users::patch;
    Administrator PATCH  "/api/leveret/vhosts/{vhost}" => run vhosts::patch;
    Administrator POST   "/api/leveret/definitions/check" => run definitions::import::check, LARGE_BODY;

    Policymaker   PUT    "/api/leveret/preview/policies/{vhost}/{name}" => run repair::preview::put_policy::<false>;
    Policymaker   DELETE "/api/leveret/preview/policies/{vhost}/{name}" => run repair::preview::delete_policy::<false>;
    Administrator PUT    "/api/leveret/preview/operator-policies/{vhost}/{name}" => run repair::preview::put_policy::<true>;
    Administrator DELETE "/api/leveret/preview/operator-policies/{vhost}/{name}" => run repair::preview::delete_policy::<true>;
    Administrator POST   "/api/leveret/preview/definitions" => run definitions::import::preview, LARGE_BODY;
    Administrator POST   "/api/leveret/preview/definitions/{vhost}" => run definitions::import::preview, LARGE_BODY;

    Management    POST   "/api/leveret/why/{vhost}/exchanges/{exchange}" => run repair::why::route, LARGE_BODY;
    Management    GET    "/api/leveret/why/{vhost}/queues/{queue}" => run repair::why::queue;
    Management    GET    "/api/leveret/drops" => run repair::why::drops;
    Management    GET    "/api/leveret/drops/{vhost}" => run repair::why::drops;
    Management    POST   "/api/leveret/messages/{vhost}/{kind}/{name}/browse" => await repair::messages::browse;
    Management    POST   "/api/leveret/messages/{vhost}/{kind}/{name}/delete" => await repair::messages::delete;
    Management    POST   "/api/leveret/messages/{vhost}/{kind}/{name}/move" => await repair::messages::move_to;
    Management    POST   "/api/leveret/messages/{vhost}/{kind}/{name}/replay" => await repair::messages::replay;
    Management    PATCH  "/api/leveret/queues/{vhost}/{queue}" => run repair::queues::update;
    Administrator POST   "/api/leveret/apply" => run definitions::apply::post, LARGE_BODY;
    Administrator POST   "/api/leveret/apply/{vhost}" => run definitions::apply::post, LARGE_BODY;

    Monitoring    GET    "/metrics" => run metrics::configured;
    Monitoring    GET    "/metrics/per-object" => run metrics::per_object;
    Monitoring    GET    "/metrics/detailed" => run metrics::detailed;

    Anyone        GET    "/" => run console::page, SMALL_BODY;
    Anyone        GET    "/console/{file}" => run console::file, SMALL_BODY;
    Anyone        GET    "/console/{folder}/{file}" => run console::file, SMALL_BODY;
}};

#[rustfmt::skip]
pub(crate) const METRICS: Routes = Routes { port: Port::Metrics, all: routes! {
    Anyone        GET    "/" => run metrics::configured, SMALL_BODY;
    Anyone        GET    "/per-object" => run metrics::per_object, SMALL_BODY;
    Anyone        GET    "/detailed" => run metrics::detailed, SMALL_BODY;
}};

fn index(call: &Call) -> Result<Reply> {
    call.list(
        API.all,
        |route| route.path.into(),
        |route, row| {
            row.put("method", route.method).put("path", route.path).put("access", route.access);
        },
    )
}
