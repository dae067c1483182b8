"""bosal bench"""

import argparse
import random
import statistics
import time

from bosal.api.model import Model
from bosal.events import Completion
from bosal.frontends.cli.console import add_json_option, note, report, table
from bosal.frontends.cli.options import add_load_options, add_model_argument, load_model
from bosal.frontends.cli.parser import UsageError
from bosal.request import Request

PROMPT_TOKENS, DECODE_TOKENS, SEQUENCES = 512, 128, (1, 8)
SHORT_PROMPT = 4  # what decoding starts from


def configure(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    for flag, explanation in {
        "--prompt-tokens": f"Tokens that each sequence reads. Default: {PROMPT_TOKENS}.",
        "--decode-tokens": f"Tokens that each sequence generates. Default: {DECODE_TOKENS}.",
    }.items():
        parser.add_argument(flag, type=count, metavar="N", help=explanation)
    parser.add_argument(
        "--sequences", type=count, action="append", metavar="N", help="Give it once for each row. Default: 1 and 8."
    )
    parser.add_argument("--repeats", type=count, default=1, metavar="N", help="Report the median of N runs.")
    add_json_option(parser)
    add_load_options(parser)


def count(word: str) -> int:
    if int(word) < 1:
        raise argparse.ArgumentTypeError("expected 1 or more")
    return int(word)


def run(arguments: argparse.Namespace) -> None:
    with load_model(arguments) as model:
        info = model.info()
        limit, seats = info["max_request_tokens"], info["max_sequences"]
        prompt = arguments.prompt_tokens or min(PROMPT_TOKENS, limit - 1)
        decode = arguments.decode_tokens or min(DECODE_TOKENS, limit - SHORT_PROMPT - 1)
        counts = arguments.sequences or sorted({min(sequences, seats) for sequences in SEQUENCES})
        if decode < 1 or max(prompt, SHORT_PROMPT + decode) >= limit:
            raise UsageError(f"A request holds {limit} tokens. Raise --context, or measure fewer tokens.")
        if max(counts) > seats:
            raise UsageError(f"Only {seats} sequences run at once. Raise --max-sequences.")

        note(f"{info['name']}: {info['threads']} threads, {info['target']}, prefill {prompt}, decode {decode}")
        _complete(model, 1, SHORT_PROMPT, 1)  # the first step pages the weights in
        limits, results = model.limits(), []
        for sequences in counts:
            runs = [
                (_prefill(model, sequences, prompt), _decode(model, sequences, decode))
                for _ in range(arguments.repeats)
            ]
            prefills, decodes = map(statistics.median, zip(*runs, strict=True))
            result: dict[str, float] = {"sequences": sequences}
            for work, rate, tokens in (("prefill", prefills, sequences * prompt), ("decode", decodes, sequences)):
                read, multiplied = (amount * rate / tokens for amount in model.demand(tokens, sequences))
                result[f"{work}_tokens_per_second"] = rate
                result[f"{work}_share_of_bandwidth"] = read / limits.bytes_per_second
                result[f"{work}_share_of_multiply_rate"] = multiplied / limits.multiplies_per_second
            results.append(result)

    setting = {name: info[name] for name in ("name", "threads", "target", "kv")} | {"limits": limits._asdict()}
    rows = [
        (
            work,
            result["sequences"],
            f"{result[f'{work}_tokens_per_second']:.1f}",
            *(f"{result[f'{work}_share_of_{limit}']:.0%}" for limit in ("bandwidth", "multiply_rate")),
        )
        for work in ("prefill", "decode")
        for result in results
    ]
    bandwidth, multiplies = (f"{limit / 1e9:,.1f}" for limit in limits)
    report(
        arguments,
        setting | {"prompt_tokens": prompt, "decode_tokens": decode, "results": results},
        table([("work", "sequences", "tokens/s", f"of {bandwidth} GB/s", f"of {multiplies} G int8 products/s"), *rows]),
    )


def _prefill(model: Model, sequences: int, tokens: int) -> float:
    start = time.perf_counter()
    _complete(model, sequences, tokens, 1)
    return sequences * tokens / (time.perf_counter() - start)


def _decode(model: Model, sequences: int, tokens: int) -> float:
    """The first token comes from prefill, and does not count."""
    completions = _complete(model, sequences, SHORT_PROMPT, 1 + tokens)
    return sequences * tokens / max(completion.timings.decode_seconds for completion in completions)


def _complete(model: Model, sequences: int, prompt_tokens: int, max_tokens: int) -> list[Completion]:
    draw, ids = random.Random(0), range(model.tokenizer.size)
    options = {"max_tokens": max_tokens, "ignore_eos": True, "seed": 0, "reuse_prefix": False, "speculate": False}
    prompts = [draw.choices(ids, k=prompt_tokens) for _ in range(sequences)]
    requests = [Request.model_validate(options | {"prompt": prompt}) for prompt in prompts]
    return [stream.result() for stream in model.submit_together(requests, streaming=False)]
