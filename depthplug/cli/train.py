"""Train a flexible model from parallel text or prepared data, and show its grid."""

import argparse
import logging
import time
from pathlib import Path
from typing import Any

import depthplug
from depthplug.base.errors import DepthplugError, check_at_least, check_between, flag
from depthplug.base.outputs import write_text
from depthplug.base.records import read_record
from depthplug.cli import grid, model_flags, prepare, teacher, text_flags
from depthplug.cli.parser import Parser
from depthplug.runs.folder import (
    FORMAT_VERSION,
    UNFINISHED,
    begun,
    data_fingerprint,
    fingerprint,
    finish,
)
from depthplug.text.lines import read_lines
from depthplug.text.vocabulary import Vocabulary, binarised_pairs, split_pair

logger = logging.getLogger(__name__)

DATA = "data"
_MINUTES = 60
_TEACHING_SHARE = 0.4
_LIMITS: dict[str, Any] = {"max_len_a": 2, "max_len_b": 10}
_SPLITS = "train", "valid", "test"
_PREPARING = *_SPLITS, "vocab_size", "like", "tokenizer", "lowercase", "columns", "encoding"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Any other flag goes to fairseq-train, in place of the one that was chosen. "
        "To resume a run, give the same command again, and to go on from a finished one, "
        "give it with a larger budget."
    )
    parser.set_defaults(passed_on=[])
    parser.add_argument("data", type=Path, nargs="?", help="prepared data, in place of --train")
    parser.add_argument("-s", "--source-lang", help="such as de")
    parser.add_argument("-t", "--target-lang", help="such as en")
    parser.add_argument("--out", type=Path, required=True, help="a new folder, for the model")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument(
        "--minutes", type=float, metavar="N", help=f"for all the work (default: {_MINUTES})"
    )
    budget.add_argument("--updates", type=int, metavar="N", help="in place of --minutes")
    model_flags.add_device(parser)
    model_flags.add_user_dir(parser)
    parser.add_argument("--train", metavar="PREFIX", help="raw text, as for `prepare`")
    parser.add_argument("--valid", metavar="PREFIX", help="default: held out from --train")
    parser.add_argument("--test", metavar="PREFIX", help="for the grid (default: --valid)")
    parser.add_argument("--label", help="the title of the grid")
    parser.add_argument("--vocab-size", type=int, metavar="N", help="default: by the text")
    parser.add_argument(
        "--like", type=Path, metavar="MODEL", help="fine-tune it, or use a data folder's vocabulary"
    )
    teacher.add_arguments(parser)
    text_flags.add_steps(parser)
    text_flags.add_tokenized(parser)
    text_flags.add_reading(parser)


def _check(args: argparse.Namespace) -> None:
    from depthplug.training.budget import OWN_FLAGS

    if args.updates is not None:
        check_at_least("updates", args.updates, 1, most=10**8)
    if args.minutes is not None:
        check_between("minutes", args.minutes, 0.01, 1e6)
    for name in (one for word in args.passed_on if (one := word.partition("=")[0]) in OWN_FLAGS):
        raise DepthplugError(
            f"{name} follows from --minutes or --updates: run fairseq-train itself"
        )
    if args.teacher_data is not None and args.teacher is None:
        raise DepthplugError("--teacher-data needs --teacher")
    if args.data is not None:
        for name in (x for x in (*_PREPARING, "teacher") if vars(args)[x] not in (None, False)):
            raise DepthplugError(f"{flag(name)} is for raw text, but {args.data} is prepared")
    elif None in (args.train, args.source_lang, args.target_lang):
        raise DepthplugError("name a folder of prepared data, or give --train with -s and -t")
    else:
        prepare.check(_preparing(args, args.out))


def _preparing(args: argparse.Namespace, out: Path) -> argparse.Namespace:
    """The arguments of `prepare`."""
    names = *_PREPARING, "source_lang", "target_lang", "tokenized"
    given = {name: vars(args)[name] for name in names}
    if args.columns is not None:
        given["columns"] = ",".join(map(str, args.columns))
    prepare.add_arguments(parser := Parser(prog="depthplug train"))
    return parser.parse_values({**given, "out": out})


def _identity(args: argparse.Namespace, langs: tuple[str, str]) -> dict[str, object]:
    """What a run that goes on must have again."""
    from depthplug.corpus.readers.prefixes import locate

    data = args.data and data_fingerprint(args.data)
    found: dict[str, object] = {"-s or -t": list(langs), "data folder or dictionary": data}
    if data:
        return found
    for name in *_PREPARING, "tokenized":
        value = vars(args)[name]
        is_text = name in _SPLITS and value is not None
        sides = langs[:1] if name == "train" and args.teacher else langs
        key = f"{flag(name)} text" if name in _SPLITS else flag(name)
        found[key] = fingerprint(locate(value, sides)) if is_text else str(value)
    return {**found, "--teacher": args.teacher and str(args.teacher)}


def _languages(args: argparse.Namespace) -> tuple[str, str]:
    if args.source_lang and args.target_lang:
        return args.source_lang, args.target_lang
    if not args.data.is_dir():
        raise DepthplugError(f"{args.data}: no such data folder")
    if args.source_lang or args.target_lang or len(pairs := binarised_pairs(args.data)) != 1:
        raise DepthplugError(f"choose a language pair of {args.data} with both -s and -t")
    return split_pair(pairs[0])


def _grid(
    args: argparse.Namespace, data: Path, langs: tuple[str, str], device: str, deadline: float
) -> None:
    from depthplug.training.last_grid import stride_for

    texts = {x: [data / "text" / f"{x}.{lang}" for lang in langs] for x in ("test", "valid")}
    if (split := next((x for x in texts if all(map(Path.is_file, texts[x]))), None)) is None:
        logger.info("%s has no raw validation text, so run `depthplug grid` with some", data)
        return
    paths, label = texts[split], f"{'-'.join(langs)}, {split.replace('valid', 'validation')} set"
    label += ", against the teacher's translations" * bool(args.teacher and not vars(args)[split])
    values = {"label": args.label or label, "device": device, "tokenized": args.tokenized}
    if not args.updates:
        model = depthplug.load(args.out, device=device, tokenized=args.tokenized)
        sides = [list(read_lines(one)) for one in paths]
        stride = stride_for(model, sides[0], deadline - time.monotonic(), **_LIMITS)
        values["latency_lines"] = min(-(-len(sides[0]) // stride // 20), 100)
        if stride > 1:
            values["label"] += f", one line in {stride} for lack of time"
            paths = [args.out / UNFINISHED / one.name for one in paths]
            for path, lines in zip(paths, sides, strict=True):
                write_text(path, "".join(f"{one}\n" for one in lines[::stride]))
    files = {"source": paths[0], "reference": paths[1], "out": args.out / "grid"}
    grid.run_on(args.out, values | files | _LIMITS)


def _left(args: argparse.Namespace, record: dict[str, Any]) -> tuple[float, int]:
    """The seconds or the updates of the budget that a run with this `record` has not spent."""
    spent = record.get("spent", {"updates": 0, "seconds": 0})
    seconds = 0 if args.updates else 60 * (args.minutes or _MINUTES) - spent["seconds"]
    updates = args.updates - spent["updates"] if args.updates else 0
    if max(seconds, updates) <= 0:
        raise DepthplugError(
            f"{args.out} already exists, with {spent['updates']} updates in "
            f"{spent['seconds'] / 60:.1f} minutes: to go on, give more --updates or --minutes"
        )
    return seconds, updates


def run(args: argparse.Namespace) -> None:
    started = time.monotonic()
    _check(args)
    from depthplug.formats.data_folder import is_model
    from depthplug.training import last_grid
    from depthplug.training.budget import LOG
    from depthplug.training.choices import Spent
    from depthplug.training.from_scratch import Training, measure
    from depthplug.translator.loading import usable_device

    device = usable_device(args.device or ("cpu" if "--cpu" in args.passed_on else None))
    langs = _languages(args)
    data, start = args.data or args.out / DATA, []
    is_given = any(one.startswith("--finetune-from-model") for one in args.passed_on)
    if args.like is not None and is_model(args.like) and not is_given:
        start = ["--finetune-from-model", str(args.like)]

    if (finished := args.out / "train.json").is_file() and not (args.out / UNFINISHED).exists():
        _left(args, read_record(finished, FORMAT_VERSION))
    identity, is_taught = _identity(args, langs), args.teacher and not any(data.glob("dict.*"))
    teaching = teacher.Teacher(args, str(device)) if is_taught else None

    def fill(folder: Path) -> None:
        if args.data is not None:
            measure(data, Vocabulary.read(data, *langs))  # Bad data then leaves no folder.
        elif args.teacher:
            (folder / DATA).mkdir()  # Translating takes long, so a rerun must go on with it.
        else:
            prepare.run(_preparing(args, folder / DATA))

    with begun(args.out, "train", identity, fill) as record:
        seconds, updates = _left(args, record)
        earlier = Spent(**record["spent"]) if "spent" in record else None
        if teaching is not None:
            taught = teaching.teach(seconds * _TEACHING_SHARE, args.out / UNFINISHED)
            prepare.run(_preparing(taught, data))
            del teaching  # Training needs the memory.
        reached = Training(
            data=data,
            vocabulary=Vocabulary.read(data, *langs),
            seconds=seconds - min(seconds * last_grid.SHARE, last_grid.MOST_SECONDS),
            updates=updates,
            preparing=time.monotonic() - started,
            device=device,
            passed_on=[*start, *args.passed_on],
            user_dir=args.user_dir,
            out=args.out,
            earlier=earlier,
        ).run()
        _grid(args, data, langs, str(device), started + seconds)
        with (args.out / LOG).open("ab") as log:
            log.write((args.out / UNFINISHED / LOG).read_bytes())
        taken = (seconds or time.monotonic() - started) + (earlier.seconds if earlier else 0)
        finish(args.out, "train", {**record, "spent": Spent(*reached, taken)._asdict()})
    logger.info("the model is %s", args.out)
