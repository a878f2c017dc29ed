"""Writes the manual's pages that come from the code: every flag, and which options combine."""

import argparse
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import depthplug
from depthplug.base.errors import flag
from depthplug.base.outputs import write_text
from depthplug.cli.main import build_parser
from depthplug.formats.fairseq_config import WIDTHS
from depthplug.nn import combinations
from depthplug.nn.model_config import OWN_OPTIONS, ModelConfig
from depthplug.nn.residuals import RESIDUALS

ORIGIN = "`scripts/reference.py` writes this page from the code."
_OURS = *OWN_OPTIONS, "exit_block_copies"
STOCK = [*(one.name for one in fields(ModelConfig) if one.name not in _OURS), *WIDTHS]


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = head, ["---"] * len(head), *rows
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def prose(text: str) -> str:
    """Plain help text as Markdown, with its flags as code."""
    parts = re.split(r"(`.*?`|(?<![\w-])--[\w*-]+(?: none| pre| 1)?)", text)
    return "".join(
        f"`{part.strip('`')}`" if place % 2 else re.sub(r"[*|<]", r"\\\g<0>", part)
        for place, part in enumerate(parts)
    )


def combinations_page() -> str:
    def names(patterns: Sequence[str]) -> str:
        if set(patterns) == {f"--residual {x}" for x, one in RESIDUALS.items() if not one.is_stock}:
            return "a `--residual` but `pre` or `post`"
        return ", ".join(f"`{x}`" if x.startswith(("-", "depthplug")) else x for x in patterns)

    def rows(needs: bool) -> Iterator[list[str]]:
        for rule in combinations.RULES:
            if rule.needs == needs:
                yield [names(rule.subjects), names(rule.patterns), prose(rule.reason)]

    return f"""# Which options combine

Options combine unless this page says otherwise. The rest are refused before any work starts, in a
line that names both. A flag without a value stands for any use of it, so `--exit-policy` is any but
`fixed`, and `--decoder-depth` any below the top. {ORIGIN}

{table(["Each of", "Excludes", "Reason"], rows(False))}
{table(["Each of", "Needs one of", "Note"], rows(True))}"""


def command_rows(actions: Iterable[argparse.Action]) -> Iterator[list[str]]:
    for action in actions:
        name = ", ".join(action.option_strings) or str(action.metavar or action.dest.upper())
        choices = f" {{{','.join(action.choices)}}}" if action.choices else ""
        required = " (required)" * bool(action.required and action.option_strings)
        yield [f"`{name}{choices}`", prose((action.help or "") % vars(action) + required)]


def commands() -> Iterator[str]:
    """Flags of which several commands have all are listed once."""
    from depthplug.cli import model_flags, scored_text, search_flags, text_flags

    def described(parser: argparse.ArgumentParser) -> list[list[str]]:
        shown = (x for x in parser._actions if x.dest != "help" and x.help != argparse.SUPPRESS)
        return list(command_rows(shown))

    groups: dict[str, list[list[str]]] = {}
    for title, add in (
        ("Model", model_flags.add_checkpoint),
        ("Running", model_flags.add_model),
        ("Files", text_flags.add_reading),
        ("Test text", partial(scored_text.add_arguments, bleu=False)),
        ("Search", search_flags.add_search),
        ("Depth", search_flags.add_policy),
    ):
        add(parser := argparse.ArgumentParser())
        earlier = [row for group in groups.values() for row in group]
        groups[title] = [row for row in described(parser) if row not in earlier]
    (choice,) = (one for one in build_parser()._actions if one.dest == "command")
    for name, parser in dict(choice.choices or ()).items():
        rows, links = described(parser), []
        for title, group in groups.items():
            if all(row in rows for row in group):
                rows = [row for row in rows if row not in group]
                links.append(f"[{title.lower()}](#{title.lower().replace(' ', '-')})")
        more = f" Further flags: {', '.join(links)}." if links else ""
        yield f"### `depthplug {name}`\n\n{prose(parser.description or '')}{more}\n"
        if rows:
            yield table(["Flag", "Meaning"], rows)
    for title, group in groups.items():
        yield f"### {title}\n\n{table(['Flag', 'Meaning'], group)}"


def own_fields(config: Any) -> dict[str, Any]:
    """Those that are flags, and that no stock class gave it."""
    stock = (one for one in config.__mro__ if one.__module__.startswith("fairseq."))
    inherited = {field.name for one in stock for field in fields(one)}
    return {
        one.name: one
        for one in fields(config)
        if one.name not in {*inherited, *STOCK}
        and "help" in one.metadata
        and not one.metadata.get("refused")
    }


def registered(kind: str, configs: dict[str, Any]) -> Iterator[str]:
    """A row for each flag, with the classes that have it."""
    ours = {k: one for k, one in configs.items() if one and one.__module__.startswith("depthplug.")}
    owners: dict[tuple[str, str], list[str]] = {}
    for name, config in ours.items():
        for key, one in own_fields(config).items():
            default = "" if one.default in (None, False) else f"; default `{one.default}`"
            row = f"`{flag(key)}`", prose(one.metadata["help"]) + default
            owners.setdefault(row, []).append(f"`{name}`")
    groups: dict[str, list[Sequence[str]]] = {}
    for row, names in owners.items():
        groups.setdefault(", ".join(names), []).append(row)
    for title, rows in groups.items():
        yield f"### {kind} {title}\n\n{table(['Flag', 'Meaning'], rows)}"


def flags_page() -> str:
    depthplug.register()
    kept = ", ".join(f"`{flag(one)}`" for one in STOCK)
    from fairseq.criterions import CRITERION_DATACLASS_REGISTRY
    from fairseq.models import MODEL_DATACLASS_REGISTRY
    from fairseq.optim import OPTIMIZER_DATACLASS_REGISTRY
    from fairseq.tasks import TASK_DATACLASS_REGISTRY

    return "\n".join(
        [
            f"# All flags\n\n{ORIGIN} See also [which options combine](combinations.md).\n",
            "## In fairseq's commands\n",
            f"fairseq's own flags keep their meaning. Of a Transformer's, the models take {kept}. "
            "A model's defaults follow its [preset](../how-to/train.md#choose-a-size).\n",
            *registered("Task", TASK_DATACLASS_REGISTRY),
            *registered("Model", MODEL_DATACLASS_REGISTRY),
            *registered("Criterion", CRITERION_DATACLASS_REGISTRY),
            *registered("Optimiser", OPTIMIZER_DATACLASS_REGISTRY),
            "## Our commands\n",
            *commands(),
        ]
    )


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("out", type=Path, help="the folder of the manual's reference")
    out = arguments.parse_args().out
    write_text(out / "combinations.md", combinations_page())
    write_text(out / "flags.md", flags_page())
