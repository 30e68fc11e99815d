"""Writes prices.toml from the installed genai-prices package.

Usage: pip install --upgrade genai-prices && python write_prices.py
"""

import re
from datetime import UTC, date, datetime
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from genai_prices.data import providers
from genai_prices.types import ClauseEquals, ClauseOr, ModelInfo, ModelPrice, StartDateConstraint, TieredPrices

FAMILIES = {
    "anthropic": r"claude-(fable|haiku|mythos|opus|sonnet)-",
    "openai": r"gpt-(4o|4\.1|[5-9])|o[134]",
    "google": r"gemini-(2\.5|[3-9]|pro-latest|flash-latest|flash-lite-latest)",
}
FAMILIES["openrouter"] = "|".join(f"{maker}/({names})" for maker, names in FAMILIES.items())
# Models that do not chat, or that bill for more than text tokens.
OTHERS = r"audio|decision|deep-research|image|live|realtime|search|transcribe|tts|\.ft-|:"
FIELDS = ["input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok"]


def figures(values: list[Any]) -> str:
    """The four prices. A cache price that the source lacks is the input price."""
    plain, output, read, write = values
    # OpenRouter's figure for Gemini is only the storage fee, so it does not stand for the whole token.
    write = write if write and write > plain else plain
    return "[" + ", ".join(repr(float(it)) for it in [plain, output, plain if read is None else read, write]) + "]"


def rates(price: ModelPrice) -> str | None:
    values: list[Any] = [getattr(price, field, None) for field in FIELDS]
    if values[0] is None or values[1] is None:
        return None
    tiered = [it for it in values if isinstance(it, TieredPrices)]
    text = "price = " + figures([it.base if it in tiered else it for it in values])
    if tiered:
        (start,) = {tier.start for it in tiered for tier in it.tiers}
        text += f", long = {{ above_tokens = {start}, price = "
        text += figures([it.tiers[0].price if it in tiered else it for it in values]) + " }"
    return text


def row(model: ModelInfo, today: date) -> str | None:
    text = rates(model.get_prices(datetime.now(UTC)))
    for later in model.prices if isinstance(model.prices, list) else []:
        if text and isinstance(later.constraint, StartDateConstraint) and later.constraint.start_date > today:
            text += f', next = {{ from = "{later.constraint.start_date}", rates = {{ {rates(later.prices)} }} }}'
            break
    window = f"window_tokens = {model.context_window}, " if model.context_window else ""
    return text and f"{{ {window}{text} }}"


def exact_names(clause: object) -> list[str]:
    if isinstance(clause, ClauseOr):
        return [name for inner in clause.or_ for name in exact_names(inner)]
    return [clause.equals] if isinstance(clause, ClauseEquals) else []


def main() -> None:
    package, today = distribution("genai-prices"), date.today()
    terms = package.read_text("licenses/LICENSE")
    if terms is None:
        raise SystemExit("genai-prices has no licence file; check its terms before you copy its figures")
    licence = [f"# {line}".rstrip() for line in terms.strip().splitlines()]
    lines = [
        "# Prices and context windows, written by write_prices.py. The config's [model_capabilities] overrides them.",
        "#",
        "# `price` is in US dollars for a million tokens: input, output, cache read, cache write. `long` holds for a",
        "# prompt of more than `above_tokens`, and `next` from its date on.",
        "#",
        "# The figures are those of Pydantic's genai-prices package, under this licence:",
        "#",
        *licence,
        "",
        f'source = "genai-prices {package.version}"',
        f'read_on = "{today}"',
    ]
    for name, family in FAMILIES.items():
        provider = next(it for it in providers if it.id == name)
        rows = {}
        for model in provider.models:
            for id in [model.id, *exact_names(model.match)]:
                is_wanted = re.match(family, id) and not re.search(OTHERS, id) and not re.search(r"gpt-\d-\d(-|$)", id)
                if is_wanted and provider.find_model(id) is model and (text := row(model, today)):
                    rows[id] = text
        lines += ["", f"[providers.{name}]"]
        for id, text in sorted(rows.items()):
            undated = re.sub(r"-(\d{8}|\d{4}-\d\d-\d\d)$", "", id)
            if undated == id or rows.get(undated) != text:
                lines.append(f'"{id}" = {text}')
    Path(__file__).with_name("prices.toml").write_text("\n".join(lines) + "\n")


main()
