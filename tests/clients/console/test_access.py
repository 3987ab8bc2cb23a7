"""Logging in, what each user is offered, and how the files are served."""

import pytest
from playwright.sync_api import expect

from support.api import Api, path

from .driver import awkward

pytestmark = pytest.mark.leveret_only


def test_login_under_a_prefix_keeps_no_password_and_survives_an_outage(visitor, start_broker):
    api = Api(start_broker('http_path_prefix = "/mq"'))
    page = visitor.page
    page.goto(f"http://{api.broker.host}:{api.port}/mq#/queues")
    visitor.let_requests_fail_with("status of 401")
    visitor.log_in("guest", "wrong")
    expect(page.get_by_role("alert")).to_have_text("The user name or password is wrong.")
    visitor.log_in("guest", "guest")
    expect(visitor.main).to_contain_text("No queues yet")

    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], cookie["path"]) == (True, "Strict", "/mq/")
    assert cookie["expires"] > 0
    assert page.evaluate("[localStorage.length, sessionStorage.length]") == [0, 0]

    page.get_by_role("button", name="Log out").click()
    expect(page.get_by_label("Password")).to_be_empty()
    assert page.context.cookies() == []
    visitor.log_in("guest", "guest")
    expect(visitor.main).to_contain_text("No queues yet")

    visitor.let_requests_fail_with("net::ERR_")
    api.broker.stop()
    visitor.refresh()
    expect(page.get_by_role("alert")).to_contain_text("The broker cannot be reached.")
    expect(visitor.main).to_contain_text("No queues yet")


def test_a_user_is_offered_only_what_they_may_do_until_their_session_ends(visitor, api):
    for queue in ("mine", "theirs"):
        api.put(path("queues", "/", queue), {"durable": True})
    api.add_user("reader", configure="", write="", read="^mine$")
    visitor.take_cookie("reader")

    visitor.open("queues")
    links = visitor.page.get_by_role("navigation", name="Main").get_by_role("link")
    expect(links).to_have_text(
        ["Overview", "Queues", "Exchanges", "Connections", "Channels", "Drops"]
    )
    expect(visitor.button("New queue")).to_have_count(0)
    visitor.follow("mine")
    expect(visitor.main.get_by_role("button")).to_have_text(["Purge"])
    visitor.open("queues", "/", "theirs")
    expect(visitor.card("Consumers")).to_contain_text("No consumers")
    expect(visitor.main.get_by_role("button")).to_have_count(0)
    expect(visitor.main.get_by_role("link", name="Messages")).to_have_count(0)
    visitor.open("users")
    visitor.expect_title("Not found")

    visitor.let_requests_fail_with("status of 401")
    api.do("DELETE", "users/reader")
    visitor.refresh()
    expect(visitor.main).to_contain_text("Your session has ended")


def test_a_user_is_created_granted_limited_and_deleted(console, api):
    name, vhost = awkward("user"), awkward("vhost")
    console.open("vhosts")
    console.button("New vhost").click()
    console.submit("Create", {"Name": vhost})

    console.follow("Users")
    console.button("New user").click()
    console.field("Name").fill("guest")
    console.dialog.get_by_role("button", name="Create").click()
    expect(console.dialog.get_by_role("alert")).to_have_text("The name “guest” is taken.")
    console.dialog.get_by_label("monitoring").check()
    console.submit("Create", {"Name": name, "Password": "密码 <&>"})
    console.expect_title(name)

    console.button("Grant access").click()
    console.field("Vhost").select_option(vhost)
    console.submit("Save", {"Configure": "^own"})
    expect(console.row(vhost)).to_contain_text("^own")
    console.button("Edit user").click()
    console.dialog.get_by_label("policymaker").check()
    console.submit("Save")
    whoami = Api(api.broker).log_in(name, "密码 <&>").get("whoami")
    assert whoami["tags"] == ["monitoring", "policymaker"]

    console.follow("Limits")
    console.row(name).get_by_role("button").click()
    console.submit("Save", {"Channels": "7"})
    assert api.get("user-limits") == [{"user": name, "value": {"max-channels": 7}}]

    console.open("users", name)
    console.button("Delete").click()
    console.submit("Delete")
    console.expect_title("Users")
    assert [user["name"] for user in api.get("users")] == ["guest"]


def test_definitions_are_exported_and_imported(console, api):
    queue = path("queues", "/", awkward("queue"))
    api.put(queue, {"durable": True})
    console.open("definitions")
    with console.page.expect_download() as download:
        console.button("Download").click()
    api.do("DELETE", queue)

    console.main.get_by_label("Definitions file").set_input_files(download.value.path())
    console.button("Import…").click()
    expect(console.dialog).to_contain_text("queues: 1")
    console.submit("Import")
    assert api.get(queue)["durable"]


def test_files_come_with_a_strict_policy_and_are_revalidated(api):
    anyone = Api(api.broker, None)
    policy = anyone.do("GET", "/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'; script-src 'self';")
    assert "unsafe" not in policy

    tag = anyone.do("GET", "/console/main.js").headers["etag"]
    assert anyone.request("GET", "/console/main.js", if_none_match=tag).status == 304
    assert anyone.request("GET", "/console/lib/api.js", if_none_match=tag).status == 200
    for missing in ("biome.json", "nothing.js", "lib/..%2Fmain.js"):
        assert anyone.request("GET", f"/console/{missing}").status == 404


def test_a_monitoring_user_is_told_which_vhosts_the_findings_leave_out(visitor, api):
    api.put("vhosts/other")
    api.add_user("watcher", "monitoring", "other")
    visitor.take_cookie("watcher")
    visitor.open()
    expect(visitor.card("Needs attention")).to_contain_text("This leaves out 1 vhost")
