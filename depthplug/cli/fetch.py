"""Get a corpus's raw text: from DEPTHPLUG_DATA, by download, or from a toy grammar."""

import argparse
from pathlib import Path

from depthplug.base.errors import DepthplugError
from depthplug.cli.parser import name_list

_LANGS = ["de", "en"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "corpus",
        choices=["multi30k", "iwslt15", "ted", "generated"],
        help="generated is a toy corpus",
    )
    parser.add_argument("--out", type=Path, required=True, help="the folder for the text")
    parser.add_argument(
        "--langs", type=name_list, default=_LANGS, help="of Multi30k or TED (default: de,en)"
    )
    ted = parser.add_argument_group("TED")
    ted.add_argument(
        "--given",
        type=Path,
        metavar="ARCHIVE_OR_FOLDER",
        help="ted_talks.tar.gz, or a folder with it or its all_talks_*.tsv",
    )
    parser.add_argument("--mirror", metavar="URL", help="download TED or IWSLT15 from URL/NAME")
    parser.epilog = "The exit status is 3 if a file is not at hand and cannot be downloaded."


def run(args: argparse.Namespace) -> None:
    if args.corpus == "ted":
        from depthplug.corpus.downloads.archives import Origins
        from depthplug.corpus.downloads.ted import fetch_ted

        fetch_ted(args.out, args.langs, Origins(args.given, args.mirror))
    elif args.given or (args.mirror and args.corpus != "iwslt15"):
        raise DepthplugError(f"{'--given' if args.given else '--mirror'} is not for {args.corpus}")
    elif args.corpus == "iwslt15":
        from depthplug.corpus.downloads.iwslt15 import fetch_iwslt15

        if args.langs is not _LANGS and sorted(args.langs) != ["en", "vi"]:
            raise DepthplugError(f"--langs {','.join(args.langs)}: iwslt15 has en and vi")
        fetch_iwslt15(args.out, args.mirror)
    elif args.corpus == "generated":
        from depthplug.corpus.downloads.generated import write_generated_corpus

        if sorted(args.langs) != _LANGS:
            raise DepthplugError(f"--langs {','.join(args.langs)}: the toy corpus has de and en")
        write_generated_corpus(args.out)
    else:
        from depthplug.corpus.downloads.multi30k import fetch_multi30k

        fetch_multi30k(args.out, args.langs)
