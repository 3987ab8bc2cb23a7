"""Works the console as a person does: by the roles and labels of what is on the page."""

from playwright.sync_api import ConsoleMessage, Locator, Page, expect

from support.api import path
from support.broker import HOST


def awkward(word: str) -> str:
    """A name that would break a page or an address that took it for more than text."""
    return f'{word} <img src=x onerror="alert(1)">/a%2Fb 100%?#&订单'


class Console:
    def __init__(self, page: Page, port: int) -> None:
        self.page = page
        self.base = f"http://{HOST}:{port}/"
        self.errors: list[str] = []
        self._expected_failures: list[str] = []
        self.main = page.get_by_role("main")
        self.dialog = page.get_by_role("dialog")
        page.on("console", self._note)
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("dialog", lambda dialog: self.errors.append(f"a script opened {dialog.type}"))

    def _note(self, message: ConsoleMessage) -> None:
        is_expected = any(text in message.text for text in self._expected_failures)
        if message.type in {"error", "warning"} and not is_expected:
            self.errors.append(f"{message.text} at {message.location['url']}")

    def let_requests_fail_with(self, cause: str) -> None:
        """Chromium logs each failed request as an error, even one that a test brings about."""
        self._expected_failures.append(cause)

    def take_cookie(self, user: str) -> None:
        login = {"username": user, "password": user}
        assert self.page.request.post(f"{self.base}api/leveret/session", data=login).ok

    def log_in(self, user: str, password: str) -> None:
        self.page.get_by_label("User name").fill(user)
        self.page.get_by_label("Password").fill(password)
        self.page.keyboard.press("Enter")

    def open(self, *segments: str) -> None:
        self.page.goto(f"{self.base}#/{path(*segments)}")

    def follow(self, name: str) -> None:
        self.page.get_by_role("link", name=name, exact=True).click()

    def button(self, name: str) -> Locator:
        return self.main.get_by_role("button", name=name, exact=True)

    def card(self, title: str) -> Locator:
        return self.main.get_by_role("region", name=title, exact=True)

    def row(self, text: str) -> Locator:
        return self.main.get_by_role("row").filter(has_text=text)

    def field(self, label: str) -> Locator:
        return self.dialog.get_by_label(label, exact=True)

    def add_pair(self, group: str, key: str, value: str) -> None:
        pairs = self.dialog.get_by_role("group", name=group)
        pairs.get_by_role("button", name="Add").click()
        pairs.get_by_label("Key").last.fill(key)
        pairs.get_by_label("Value").last.fill(value)

    def submit(self, action: str, fields: dict[str, str] | None = None) -> None:
        """Fills in the open dialog, and expects it to succeed."""
        for label, text in (fields or {}).items():
            self.field(label).fill(text)
        self.dialog.get_by_role("button", name=action, exact=True).click()
        expect(self.dialog).to_have_count(0)

    def expect_title(self, title: str) -> None:
        expect(self.page.get_by_role("heading", level=1)).to_have_text(title)

    def refresh(self) -> None:
        """Makes the view poll at once, as it does when its tab comes back to the front."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
