"""The memory that a request's cache needs under each KV scheme."""

from typing import Any

from bosal.cache.budget import Budget, Sizes
from bosal.errors import ContextExceeded
from bosal.files.gguf import ModelFile
from bosal.models import describe
from bosal.models.decoder import build_plan
from bosal.plan.batch import PAGE
from bosal.plan.ops import Plan
from bosal.plan.schemes import CODINGS, Scheme
from bosal.plan.sizes import ceil_div
from bosal.request import LoadOptions


def cache_memory(file: ModelFile, context: int) -> dict[str, Any]:
    """The bytes of one sequence's pages and slot, as fields of `info`. Checkpoints are further slots."""
    context = LoadOptions(context=context).context or context
    pages, schemes = ceil_div(context, PAGE), _sizes(build_plan(describe(file), file, context))
    memory = {name: pages * sizes.page_bytes + sizes.slot_bytes for name, sizes in schemes.items()}
    return {"cache_memory_tokens": context, "cache_memory": memory}


def remedy(plan: Plan, tokens: int, budget: Budget, sequences: int) -> str:
    """Names the most faithful scheme under which the same budget would hold this many tokens."""
    for name, sizes in _sizes(plan).items():
        if sum(sizes) <= budget.bytes and Budget.divide(budget.bytes, sizes, sequences, tokens).pages * PAGE >= tokens:
            return f"They fit with kv={name!r} (--kv {name}), or with more cache_bytes."
    return "No kv scheme makes them fit: raise cache_bytes, or use fewer tokens."


def check_context(plan: Plan, context: int, budget: Budget, sequences: int) -> None:
    if context > budget.pages * PAGE:
        raise ContextExceeded(
            f"The context is {context:,} tokens, and the cache's budget of {budget.bytes:,} bytes, which is half of "
            f"the free memory, holds {budget.pages * PAGE:,}. {remedy(plan, context, budget, sequences)}"
        )


def _sizes(plan: Plan) -> dict[str, Sizes]:
    from bosal.backends.cpu.caches import cache_sizes

    return {name: Sizes(*cache_sizes(plan, Scheme.parse(name))) for name in CODINGS}
