"""The chat page, in headless Chromium."""

import shutil

import numpy as np
import pytest

from bosal.files.gguf import open_gguf
from tests.support.models import END_OF_TEXT, write_model

pytestmark = pytest.mark.external

MARKUP = "<img/src=x/onerror=document.title='hit'><b>&amp;"
PAGE_OPTIONS = {"temperature": 0, "repeat_penalty": 1.1, "max_tokens": 1024}
QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """A model that writes markup, and never ends its turn."""
    path = write_model(tmp_path_factory.mktemp("models") / "tiny.gguf")
    tokens = [token.replace("word", MARKUP) for token in open_gguf(path).metadata.tokens()]
    bias = np.where(np.arange(len(tokens)) > END_OF_TEXT + 2, 0.0, -100.0)
    metadata = {"tokenizer.ggml.tokens": tokens, "general.name": MARKUP}
    return write_model(path.with_name("markup.gguf"), "qwen2", "Q8_0", metadata=metadata, tensors={"output.bias": bias})


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    assert shutil.which("chromium"), "Install Chromium."
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        yield context.new_page()


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


@pytest.fixture
def ready(page, folder, serve, expect):
    page.goto(serve(folder).url)
    expect(page.get_by_role("status")).to_contain_text("Ready")


def ask(page, text):
    page.get_by_role("textbox").fill(text)
    page.keyboard.press("Enter")


def test_it_shows_progress_answers_in_plain_text_and_asks_only_for_its_files(page, folder, serve, expect, model):
    server, requested, errors = serve(folder.parent), [], []
    page.context.on("request", lambda request: requested.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", errors.append)
    server.flowing.clear()
    page.goto(f"{server.url}{folder.name}/")
    bar, size = page.get_by_role("progressbar"), (folder / "weights.bin").stat().st_size
    expect(bar).to_have_attribute("max", str(size))
    expect(bar).not_to_have_attribute("value", "0")
    expect(page.get_by_role("button", name="Send")).to_be_disabled()
    server.flowing.set()
    expect(page.get_by_role("status")).to_contain_text("Ready")
    expect(bar).to_be_hidden()

    ask(page, MARKUP)
    expect(page.get_by_role("status")).to_contain_text("length limit")
    answer = model.chat(MARKUP, **PAGE_OPTIONS).text
    assert MARKUP in answer
    assert page.locator("article p").all_text_contents() == [MARKUP, answer]
    assert (page.locator("img, b").count(), page.title(), errors) == (0, MARKUP, [])
    names = {url.removeprefix(page.url) for url in requested if not url.startswith("blob:")}
    assert "weights.bin" in names and names <= {"", *(file.name for file in folder.iterdir())}
    assert len(server.requests) == len(names)


@pytest.mark.usefixtures("ready")
def test_neither_the_page_nor_its_worker_can_reach_another_server(page, serve, tmp_path):
    other = serve(tmp_path)
    attempt = "url => fetch(url, { mode: 'no-cors' }).then(() => 'sent', () => 'blocked')"
    assert [each.evaluate(attempt, other.url) for each in (page, *page.workers)] == ["blocked", "blocked"]
    assert other.requests == []


@pytest.mark.usefixtures("ready")
def test_a_reply_can_be_stopped_and_a_new_chat_forgets_it(page, expect, model):
    # The key is pressed from within the page, so that the reply cannot end first.
    page.evaluate("""() => new MutationObserver((_, observer) => {
        observer.disconnect();
        document.dispatchEvent(new KeyboardEvent("keydown", { key: "Escape" }));
    }).observe(document.getElementById("log"), { subtree: true, characterData: true })""")
    ask(page, "Hi")
    expect(page.get_by_role("status")).to_have_text("Stopped.")
    whole, part = model.chat("Hi", **PAGE_OPTIONS).text, page.locator(".answer p").text_content()
    assert whole.startswith(part) and 0 < len(part) < len(whole)
    page.get_by_role("button", name="New chat").click()
    ask(page, "Hi")
    expect(page.get_by_role("status")).to_contain_text("length limit")
    assert page.locator("article p").all_text_contents() == ["Hi", whole]


@pytest.mark.usefixtures("ready")
def test_only_a_plain_enter_sends_and_a_refused_message_is_given_back(page, expect):
    box = page.get_by_role("textbox")
    box.fill("日本")
    box.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    box.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})
    page.keyboard.press("Shift+Enter")
    expect(box).to_have_value("日本\n")
    ask(page, "x" * 3000)
    expect(page.get_by_role("alert")).to_contain_text("context of 2048")
    expect(box).to_have_value("x" * 3000)
    assert page.locator("article").count() == 0


@pytest.mark.parametrize(("name", "message"), [("weights.bin", "404"), ("bosal.heap.js", "worker did not start")])
def test_a_missing_file_is_reported(name, message, page, folder, serve, expect, tmp_path):
    page.goto(serve(shutil.copytree(folder, tmp_path / "site", ignore=shutil.ignore_patterns(name))).url)
    expect(page.get_by_role("alert")).to_contain_text(message)
    expect(page.get_by_role("button", name="Send")).to_be_disabled()
