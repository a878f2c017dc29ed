"""Train a flexible model from parallel text or prepared data, and show its grid."""

import argparse
import logging
import shutil
from pathlib import Path

from depthplug.base.errors import DepthplugError, check_at_least, check_between, flag
from depthplug.cli import grid, model_flags, prepare, teacher, text_flags
from depthplug.cli.parser import Parser
from depthplug.runs.folder import UNFINISHED, begun, data_fingerprint, fingerprint
from depthplug.text.vocabulary import Vocabulary, binarised_pairs, split_pair

logger = logging.getLogger(__name__)

DATA = "data"
_MINUTES = 60
_SPLITS = "train", "valid", "test"
_PREPARING = *_SPLITS, "vocab_size", "like", "tokenizer", "lowercase", "columns", "encoding"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Any other flag goes to fairseq-train, in place of the one that was chosen. "
        "To resume a run, give the same command again."
    )
    parser.set_defaults(passed_on=[])
    parser.add_argument("data", type=Path, nargs="?", help="prepared data, in place of --train")
    parser.add_argument("-s", "--source-lang", help="such as de")
    parser.add_argument("-t", "--target-lang", help="such as en")
    parser.add_argument("--out", type=Path, required=True, help="a new folder, for the model")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument(
        "--minutes", type=float, metavar="N", help=f"of training (default: {_MINUTES})"
    )
    budget.add_argument("--updates", type=int, metavar="N", help="in place of --minutes")
    model_flags.add_device(parser)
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


def _grid(args: argparse.Namespace, data: Path, langs: tuple[str, str], device: object) -> None:
    for split, label in ("test", "test set"), ("valid", "validation set"):
        source, reference = (data / "text" / f"{split}.{lang}" for lang in langs)
        if source.is_file() and reference.is_file():
            label += ", against the teacher's translations" * bool(
                args.teacher and not vars(args)[split]
            )
            values = {"source": source, "reference": reference, "out": args.out / "grid"}
            values |= {"label": args.label or f"{'-'.join(langs)}, {label}", "device": device}
            limits = {"max-len-a": 2, "max-len-b": 10}
            grid.run_on(args.out, values | limits | {"tokenized": args.tokenized})
            return
    logger.info("%s has no raw validation text, so run `depthplug grid` with some", data)


def run(args: argparse.Namespace) -> None:
    _check(args)
    from depthplug.formats.data_folder import is_model
    from depthplug.training.budget import LOG
    from depthplug.training.from_scratch import Training, measure
    from depthplug.translator.loading import usable_device

    device = usable_device(args.device or ("cpu" if "--cpu" in args.passed_on else None))
    langs = _languages(args)
    data, start = args.data or args.out / DATA, []
    is_given = any(one.startswith("--finetune-from-model") for one in args.passed_on)
    if args.like is not None and is_model(args.like) and not is_given:
        start = ["--finetune-from-model", str(args.like)]

    seconds = 0 if args.updates else 60 * (args.minutes or _MINUTES)
    identity, is_taught = _identity(args, langs), args.teacher and not any(data.glob("dict.*"))
    teaching = teacher.Teacher(args, str(device)) if is_taught else None

    def fill(folder: Path) -> None:
        if args.data is not None:
            measure(data, Vocabulary.read(data, *langs))  # Bad data then leaves no folder.
        elif args.teacher:
            (folder / DATA).mkdir()  # Translating takes long, so a rerun must go on with it.
        else:
            prepare.run(_preparing(args, folder / DATA))

    with begun(args.out, "train", identity, fill):
        if teaching is not None:
            prepare.run(_preparing(teaching.teach(seconds, args.out / UNFINISHED), data))
            del teaching  # Training needs the memory.
        Training(
            data=data,
            vocabulary=Vocabulary.read(data, *langs),
            seconds=seconds,
            updates=args.updates or 0,
            device=device,
            passed_on=[*start, *args.passed_on],
            out=args.out,
        ).run()
        _grid(args, data, langs, device)
        shutil.copyfile(args.out / UNFINISHED / LOG, args.out / LOG)
        shutil.rmtree(args.out / UNFINISHED)
    logger.info("the model is %s", args.out)
