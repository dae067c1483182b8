"""bosal.js under Node."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from bosal.export import wasm
from bosal.export.header import FINISH, OPTIONS, STATUS
from bosal.export.models import export_model

external = pytest.mark.external


@pytest.fixture(scope="module")
def expected(model):
    """Python's reply to "Hi"."""
    return list(model.chat("Hi", temperature=0, max_tokens=20).tokens)


@external
def test_every_kind_of_source_loads_with_progress(folder, node, serve, expected):
    body = """
        const bytes = fs.readFileSync("weights.bin"), results = [];
        const sources = ["weights.bin", new URL(fileUrl), url + "weights.bin", bytes, new Blob([bytes])];
        for (const weights of [...sources, new Uint8Array(bytes).buffer]) {
            const steps = [], progress = (...step) => steps.push(step);
            const model = await load({ weights, module: url + "bosal.wasm", progress });
            results.push([steps[0], steps.at(-1), (await model.chat({ max_tokens: 20 }).ask("Hi")).tokens]);
        }
        return results;
    """
    weights = folder / "weights.bin"
    size, results = weights.stat().st_size, node(folder, body, url=serve(folder).url, fileUrl=weights.as_uri())
    assert results == [[[0, size], [size, size], expected]] * 6


@external
def test_addresses_above_two_gigabytes_work_until_memory_runs_out(folder, node, expected):
    body = """
        const { instantiate } = WebAssembly;
        WebAssembly.instantiate = async (...values) => {
            const instance = await instantiate(...values);
            instance.exports.memory.grow(2 ** 16 - 1000);
            return instance;
        };
        const model = await load(), chats = [];
        const full = await failure(() => { for (;;) chats.push(model.chat({ max_tokens: 20 })); });
        for (const chat of chats.splice(0, chats.length - 1)) chat.close();
        const reply = await chats[0].ask("Hi"), copy = model.chat({ max_tokens: 20 });
        copy.restore(chats[0].save());
        return [full[0], reply.tokens, await copy.ask("More"), await chats[0].ask("More")];
    """
    code, tokens, restored, continued = node(folder, body)
    assert (code, tokens, restored) == ("system_error", expected, continued)


@external
def test_a_reply_streams_and_stops(folder, node, expected):
    body = """
        const model = await load(), [whole, left, stopped] = [0, 1, 2].map(() => model.chat({ max_tokens: 20 }));
        let joined = "";
        for await (const piece of whole.stream("Hi")) joined += piece;
        for await (const _ of left.stream("Hi")) break;
        const reading = stopped.ask("long ".repeat(700));
        const busy = [await failure(() => stopped.ask("Hi")), await failure(() => stopped.save())];
        setImmediate(() => stopped.stop());
        return [joined, whole.reply, left.reply, busy, await reading, await stopped.ask("Hi")];
    """
    joined, whole, left, busy, unread, afterwards = node(folder, body)
    assert (whole["text"], whole["tokens"], whole["finish_reason"]) == (joined, expected, "max_tokens")
    assert left["finish_reason"] == unread["finish_reason"] == "cancelled"
    assert left["tokens"] == expected[: len(left["tokens"])] and 0 < len(left["tokens"]) < len(expected)
    assert [code for code, _ in busy] == ["busy", "busy"]
    assert (unread["tokens"], afterwards) == ([], whole)


@external
def test_a_saved_context_goes_on_in_another_instance(folder, node):
    body = """
        const [first, second] = [(await load()).chat({ max_tokens: 9 }), (await load()).chat({ max_tokens: 9 })];
        await first.ask("Hi");
        const saved = first.save();
        second.restore(saved.buffer);
        const refused = [saved.subarray(0, -1), new Uint8Array(), "text"].map((x) => failure(() => second.restore(x)));
        return [await Promise.all(refused), await first.ask("More"), await second.ask("More")];
    """
    refusals, continued, restored = node(folder, body)
    assert [code for code, _ in refusals] == ["invalid_context", "invalid_context", "invalid_argument"]
    assert restored == continued


@external
def test_files_that_are_missing_cut_off_or_mismatched_are_errors(folder, path, node, serve, tmp_path):
    export_model(path, tmp_path, target="wasm", context=2000)
    body = """
        const [bytes, code] = ["weights.bin", "bosal.wasm"].map((name) => fs.readFileSync(name));
        const weights = ["absent", url + "absent", bytes.subarray(0, -1), new Uint8Array(), other, code, 7];
        weights.push(Buffer.concat([bytes, code]));
        const modules = ["absent", code.subarray(0, 5000)];
        const attempts = [...weights.map((weights) => ({ weights })), ...modules.map((module) => ({ module }))];
        return Promise.all([...attempts, { weight: bytes }, "web"].map((options) => failure(() => load(options))));
    """
    failures = node(folder, body, url=serve(folder).url, other=str(tmp_path / "weights.bin"))
    patterns = [
        "system_error Cannot read the weights at absent: ENOENT",
        "system_error Cannot read the weights at http.*404",
        "invalid_weights .*cut off",
        "invalid_weights .*only 0 bytes",
        "invalid_weights .*another export",
        "invalid_weights That is not a weights file",
        "system_error .*give a URL, a path or bytes",
        "invalid_weights .*longer than",
        "system_error Cannot read the module",
        "system_error Cannot compile the module",
        'invalid_argument There is no option "weight"',
        "invalid_argument Options are a plain object",
    ]
    for failure, pattern in zip(failures, patterns, strict=True):
        assert re.match(pattern, " ".join(failure))


@external
def test_bad_calls_are_errors_that_leave_the_chat_as_it_was(folder, node, expected):
    body = """
        const model = await load(), chat = model.chat({ context: 100, max_tokens: 20 }), codes = [];
        const options = [{ maxTokens: 5 }, { top_k: 1.5 }, { top_k: 2 ** 32 }, { temperature: "1" }, { top_p: NaN }];
        options.push({ seed: -1 }, { seed: 2n ** 64n }, { min_p: 2 }, { context: 4097 }, { threads: 2 }, null);
        const calls = options.map((each) => () => model.chat(each));
        calls.push(() => chat.ask("\\ud83e"), () => chat.ask(7), () => chat.ask("Hi", { seed: 1 }));
        for (const call of calls) codes.push((await failure(call))?.[0]);
        const full = await failure(() => chat.ask("x".repeat(200))), reply = await chat.ask("Hi");
        const filled = await model.chat({ context: 30 }).ask("Hi"), interrupted = chat.ask("More");
        model.close();
        for (const call of [() => chat.ask("Hi"), () => model.chat()]) codes.push((await failure(call))?.[0]);
        return [codes, full, reply.tokens, filled.finish_reason, (await interrupted).finish_reason];
    """
    codes, (code, message), tokens, *finishes = node(folder, body)
    assert codes == ["invalid_argument"] * 16
    assert code == "context_full" and "context of 100" in message
    assert (tokens, finishes) == (expected, ["context", "cancelled"])


@external
def test_the_heap_gives_zeroed_ranges_that_never_overlap_and_joins_them_again(folder, node):
    body = """
        const { Heap } = await import("./bosal.heap.js"), memory = new WebAssembly.Memory({ initial: 1, maximum: 999 });
        let state = 1, faults = 0;
        const heap = new Heap(memory), live = [], random = (limit) => (state = (state * 48271) % 2147483647) % limit;
        const release = ([address, size, mark]) => {
            faults += heap.bytes(address, size).some((byte) => byte !== mark);
            heap.release(address, size);
        };
        for (let turn = 0; turn < 3000; turn++) {
            if (live.length > random(60)) release(...live.splice(random(live.length), 1));
            const size = random(2 ** random(18)), address = heap.allocate(size), mark = 1 + random(255);
            faults += address % 64 !== 0 || heap.bytes(address, size).some(Boolean);
            heap.bytes(address, size).fill(mark);
            live.push([address, size, mark]);
        }
        live.forEach(release);
        return [faults, heap.allocate(998 * 65536), heap.allocate(1)];
    """
    assert node(folder, body) == [0, 65536, 0]


@external
def test_the_declarations_type_check_a_program(folder, tmp_path):
    project = shutil.copytree(Path(__file__).parents[3] / "examples" / "typescript", tmp_path / "project")
    shutil.copytree(folder, project / "model")
    (project / "main.ts").write_text("""
        import { BosalError, load } from "./model/bosal.js";
        const chat = (await load({ progress: (loaded, total) => loaded / total })).chat({ seed: 1n, top_k: 3 });
        for await (const piece of chat.stream((await chat.ask("Hi")).text)) piece.trim();
        try { chat.restore(chat.save()); } catch (error) { error instanceof BosalError && error.code === "busy"; }
        // @ts-expect-error
        (await load()).chat({ maxTokens: 5 });
    """)
    subprocess.run(["npm", "install", "--no-audit", "--no-fund"], cwd=project, check=True)
    checked = subprocess.run(["npx", "tsc", "--noEmit"], cwd=project, capture_output=True, text=True)
    assert (checked.returncode, checked.stdout) == (0, "")


def test_the_declarations_follow_the_header():
    text = (wasm.WEB / "bosal.d.ts").read_text(encoding="utf-8")
    options = text.partition("interface ChatOptions {")[2].partition("}")[0]
    finishes, codes = (re.findall(r'"(\w+)"', re.search(rf"{name}: .*", text)[0]) for name in ("finish_reason", "code"))
    assert tuple(re.findall(r"(\w+)\?:", options)) == OPTIONS.names
    assert set(finishes) == FINISH.keys() - {"none"}
    assert set(codes) == STATUS.keys() - {"ok", "unsupported_cpu"}
