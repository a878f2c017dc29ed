"""Runs the commands of the README and the manual, and through them the scripts, at a small size."""

import gzip
import json
import lzma
import re
import shlex
import subprocess
import sys
import zipfile
from itertools import islice
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from tests.corpus.archives import write_archives, write_ted
from tests.helpers import BIN, ROOT, environment, free_port, lines_of, run, write_lines

pytestmark = pytest.mark.script

PAGES = {one.stem: one for one in (ROOT / "docs").rglob("*.md")}
# The commands of these use what the tutorial and the pages before them have made.
GUIDE = (
    *("tutorial", "prepare-data", "train", "translate", "choose-a-depth", "speed-up", "deploy"),
    *("large-files", "metrics"),
    *("stock-model", "exits", "corpora", "recipes", "multilingual", "quality", "speed"),
)
SHORT = "--max-tokens 200 --max-update 2"
# The C kernels take a head of this width, and they save much time.
NARROW_ENCODER = "--encoder-embed-dim 16 --encoder-ffn-embed-dim 16 --encoder-attention-heads 1"
NARROW = f"{NARROW_ENCODER} --decoder-attention-heads 1"
AT_ONCE = "--set 'search=--max-len-a 0 --max-len-b 2 --beam 1'"
# Flags that are added to a command in the manual, to keep it short.
SMALLER = {
    "--out raw": "&& gunzip raw/*",
    "--vocab-size 4000 --out data": "--vocab-size 1000",
    "--max-p95-latency": "--max-p95-latency 10000",
    "iwslt14.sh": "--mirror $DEPTHPLUG_MULTI30K_URL",  # a closed port
    "iwslt15.sh": "--mirror $DEPTHPLUG_MULTI30K_URL",
    "ted.sh": "--mirror $DEPTHPLUG_MULTI30K_URL",
    "--scale small": "--scale smoke",
    "runs/small": f"--runs focused {AT_ONCE}",
    "--scale medium": f"--scale smoke {AT_ONCE}",
    "grid model": "--encoder-depth 1 --decoder-depth 1 --max-len-b 3 --latency-lines 2",
    "grid rezero/": "--cells 6+2 --other-beams none --max-len-b 3 --latency-lines 0",
    "probe HuggingFaceTB": "--tokens-per-sample 64",
    "score smollm-skip": "--decoder-depth 3",
    "grid lrt/": "--encoder-depth 1 --max-len-b 3 --latency-lines 2",
    "fairseq-eval-lm": "2>&1",
    "fairseq-interactive": "--max-len-b 3",
    "fairseq-generate": "--max-len-b 3",
    "depthplug translate": "--max-len-b 3",
    "depthplug exits": "--max-len-b 3",
    "depthplug tune": "--max-len-b 2 --beam 1 --latency-lines 2",
    "depthplug selector": "--max-len-b 2 --beam 1",
    "benchmarks/exits.py": "--types 300 --width 16 --length 4 --rounds 1 --lines 5 --max-len-b 3",
    "benchmarks/decoding.py": "--types 300 --width 16 --length 4 --rounds 1 --pause 0 --no-tuning"
    " --decoder-depths 6 --precisions fp32",
    "decoding.py --avx2": "--beams 1 --batch-sizes 1",
    "benchmarks/start.py": "--types 300 --width 16 --length 4 --rounds 1",
    "benchmarks/shortcuts.py": "--max-len-b 2",
    "benchmarks/scaling.py": "--max-len-b 2",
    "benchmarks/training.py": "--max-tokens 60 --steps 1 --rounds 1",
    "benchmarks/agreement.py": "--max-len-b 3",
    "benchmarks/exports.py": "--max-len-b 3",
    "benchmarks/loss_memory.py": "--types 300 --tokens 20",
    "flexible/finetune": f"--runs finetuned {AT_ONCE}",
    "studies/nxm_vs_fixed": "--scale smoke --runs fixed-1+1",
    "residuals/language_model": "--runs hc-1",
    "studies/residual_rates": "--runs pre-1-0.005",
    "studies/residual_designs": "--runs pre-2",
    "recipe recurrent_depth/language_model": "--seeds 1 --runs lrt-1-L1",
    "language_models.py": "--scale smoke --runs plain-L1 lrt-1-L1 --steps 1 --rounds 1",
    "benchmarks/thoughts.py": "--max-len-b 2",
    "benchmarks/recurrence.py": "--types 300 --width 16 --length 2 --rounds 1",
    "latent_depth/": "--runs latent",
    "benchmarks/latent.py": "--max-len-b 3",
    "studies/deep_stacks": "--scale smoke --runs latent-last",
    "benchmarks/residuals.py": "--designs mhc --max-tokens 60 --steps 1 --rounds 1 --deep 1",
    "studies/exit_policies": "--scale smoke --runs selector multinomial-likelihood",
    "depthplug train": NARROW,
    "--updates 1050": "--updates 2",
    "--out flexible": "--minutes 0.01 --encoder-layers 1 --decoder-layers 1",
    "retrofit google-t5": "--minutes 0.01 --reference text.de",
    "--out t5-skip": "--minutes 0",
    "grid t5-skip": "--cells 5+5 --max-len-b 3",
    "grid t5-flex": "--cells 5+4 --other-beams 2 --max-len-b 3",
    "--out student": "--minutes 0.01 --encoder-layers 1 --decoder-layers 2",
    "benchmarks/faithfulness.py": "--max-len-b 3",
    "benchmarks/wholeness.py": "--max-len-b 3",
    "benchmarks/published.py": "--rounds 1 --sentences 1 --batches 2 --batch-sizes 2 --beams 2"
    " --no-tuning",
    "--out t5-dial": "--cells 6+3 --max-len-b 3",
    "benchmarks/serving.py": "--seconds 0.3 --rates 30 --max-len-b 3",
    "news.de --minutes": "--minutes 0.005",
    "benchmarks/retrofitted.py": "--max-len-a 0 --max-len-b 3",
}


def commands(page):
    """A page's shell commands, and its Python examples as shell commands."""
    for language, block in re.findall(r"```(\w*)\n(.*?)```", page.read_text("utf-8"), re.S):
        assert language in {"sh", "python", "text"}, page
        if named := re.match(r"# (\w+)(/\w+\.py)\n", block):  # It is a file's text.
            yield f"mkdir -p {named[1]}; printf %s {shlex.quote(block)} > {named[1]}{named[2]}"
        elif language == "python":
            yield f"python -c {shlex.quote(block)}"
        elif language == "sh":
            yield from block.replace("\\\n", "").splitlines()


@pytest.fixture
def shell(tmp_path, warm):
    """Runs a command beside the scripts, offline, with a fairseq-train that stops at once."""
    folder = tmp_path / "a user's folder"
    (folder / "shims").mkdir(parents=True)
    for name in "scripts", "data_prep", "depthplug", "requirements":
        (folder / name).symlink_to(ROOT / name)
    shim = folder / "shims/fairseq-train"
    shim.write_text(  # A language model has no encoder, and a published one has its sizes.
        '#!/bin/sh\ncase "$*" in *_transformer_lm*|*t5-*) ;;\n'
        f'*_masked_lm*) set -- "$@" {NARROW_ENCODER} ;; *) set -- "$@" {NARROW} ;; esac\n'
        f'exec {shlex.quote(str(BIN / shim.name))} "$@" {SHORT}\n'
    )
    shim.chmod(0o755)
    variables = environment(
        DEPTHPLUG_NO_SETUP="1",
        DEPTHPLUG_DATA=str(folder / "corpora"),
        DEPTHPLUG_MULTI30K_URL=f"http://127.0.0.1:{free_port()}",
        no_proxy="127.0.0.1",
        VOCAB_SIZE="200",
        UPDATES="2",
    )
    variables["PATH"] = f"{shim.parent}:{BIN}:{variables['PATH']}"

    def call(command):
        script = f"set -euo pipefail; source scripts/environment.sh; {command}"
        done = subprocess.run(
            ["bash", "-c", script], cwd=folder, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command}\n{done.stdout[-2000:]}\n{done.stderr[-3000:]}"
        return done.stdout

    call.folder = folder
    return call


def stand_in_for_multi30k(folder, real_data, test_lines=3):
    """Enough of the training set for 4,000 types, and a few held-out lines."""
    (folder / "corpora/multi30k").mkdir(parents=True)
    for name, count in ("train", 3000), ("val", 10), ("test_2016_flickr", test_lines):
        for lang in "cs", "de", "en", "fr":
            path = f"multi30k/{name}.{lang}.gz"
            lines = gzip.decompress((real_data / path).read_bytes()).split(b"\n")[:count]
            (folder / "corpora" / path).write_bytes(gzip.compress(b"\n".join(lines)))


def follow(shell, pages):
    """Runs the pages' commands, and returns a function from a part of one to what it printed."""
    printed = {}
    for command in (one for name in pages for one in commands(PAGES[name])):
        flags = [flags for start, flags in SMALLER.items() if start in command]
        line = command
        for more in flags:
            for flag in re.findall(r"--[\w-]+", more) if line.startswith("depthplug") else ():
                line = re.sub(rf" {flag}( [^-<>\s]\S*)+", "", line)  # A flag has one value.
            line += f" {more}"
        printed[command] = shell(line)

    def output_of(part):
        (output,) = (text for command, text in printed.items() if part in command)
        return output

    return output_of


def test_these_are_all_pages_with_commands():
    others = "latent-depth", "residual-designs", "new-design", "recurrence", "new-policy"
    others += "language-models", "published-language-models", "serve"
    published = "published-models", "real-text", "retrofit", "teacher", "published"
    found = {name for name, page in PAGES.items() if list(commands(page))}
    assert found == {*GUIDE, *others, *published, "development", "gpu"}


def test_the_manual(shell, real_data, corpus):
    write_archives(shell.folder / "corpora", corpus)
    write_ted(shell.folder / "corpora", corpus)
    (talks := shell.folder / "corpora/iwslt15").mkdir()
    for path in (real_data / "iwslt15").glob("*.xz"):
        with lzma.open(path) as file:
            (talks / path.stem).write_bytes(b"".join(islice(file, 50)))
    stand_in_for_multi30k(shell.folder, real_data, test_lines=10)
    output_of = follow(shell, GUIDE)
    assert (shell.folder / "iwslt15/bin/text/test.vi").read_text().count("\n") == 50
    for name in "related", "diverse":
        assert len(list(shell.folder.glob(f"ted/{name}/train.*.idx"))) == 16
    assert (shell.folder / "shallow.en").read_text().count("\n") == 10
    assert (shell.folder / "generate.log").read_text().count("\nH-") == 10
    assert (shell.folder / "interactive.log").read_text().count("\nD-") == 10
    assert (shell.folder / "shared.en").read_text() == (shell.folder / "ranks.en").read_text()
    assert (shell.folder / "scores.tsv").read_text().count("\n") == 10
    assert (shell.folder / "nbest.tsv").read_text().count("\n") == 30
    as_fairseq = re.findall(
        r"depthplug fp32  .*\| +(\S+) +\|$", output_of("decoding.py --rounds"), re.M
    )
    assert as_fairseq == ["1"] * 4
    assert "drafted by exit 1" in output_of("benchmarks/shortcuts.py")
    assert re.search(r"\| +100 \|", output_of("benchmarks/scaling.py"))
    assert output_of("benchmarks/agreement.py").count("10 of 10") == 2
    assert len(re.findall(r"fairseq +\| 10 of 10", output_of("benchmarks/exports.py"))) == 2
    assert re.fullmatch(r"(\S+\|[1-6]\s)+", (shell.folder / "exits.en").read_text())
    assert "Baseline" in (shell.folder / "table.tex").read_text()
    assert output_of("--sbatch").count("--in-slurm") == 37
    assert "policy 1" in output_of("best-on-test")
    assert "replayed at base" in output_of("benchmarks/exits.py")
    assert "exact" in output_of("benchmarks/training.py")
    assert "learned (2)" in output_of("bleu-by-seconds.pdf")
    assert "| learned " in output_of("benchmarks/exit_bounds.py")
    assert "export, int8" in output_of("benchmarks/start.py")
    assert re.search(r"\| mhc +\| +\d+", output_of("benchmarks/residuals.py"))
    assert re.search(r"k = 2 +\| +18 \| +2304 \|", output_of("benchmarks/recurrence.py"))
    assert re.search(r"Fixed depth .*\| \d", output_of("table runs/nxm-study"))
    for row in "selector", "each sentence", "multinomial, likelihood":
        assert re.search(rf"{row} +\| \d", output_of("table runs/exit-study"))
    assert (shell.folder / "french.log").read_text().count("\nH-") == 10
    assert "decoder gradient norm" in output_of("studies/deep_stacks")
    assert "late pairs" in output_of("studies/residual_designs")
    assert not list(shell.folder.glob("runs/rates/*/seed-1/test"))


def test_the_page_on_latent_depth(shell, real_data):
    stand_in_for_multi30k(shell.folder, real_data)
    for command in islice(commands(PAGES["multilingual"]), 2):
        shell(command)
    output_of = follow(shell, ["latent-depth"])
    assert output_of("depthplug probe").count("selects") == 3
    assert re.search(r"latent +\| +\d+ \| +1 +\|", output_of("benchmarks/latent.py"))


def test_the_pages_on_language_models_and_residual_designs(shell, corpus, data):
    (shell.folder / "raw").symlink_to(corpus)
    (shell.folder / "data").symlink_to(data)
    output_of = follow(shell, ["language-models", "residual-designs"])
    assert "late pairs" in output_of("depthplug probe")
    assert output_of("depthplug score lm/").endswith("with 2 layers\n")
    assert output_of("depthplug score masked/").startswith("perplexity")
    assert "Perplexity" in output_of("fairseq-eval-lm")
    assert re.search(r"hc-70 +\| +70 \| +640 \|", output_of("--sizes"))
    assert (shell.folder / "sweep.png").is_file()


def test_a_design_outside_the_checkout_comes_to_a_table_with_chrf(shell, data):
    (shell.folder / "data").symlink_to(data)
    output_of = follow(shell, ["new-design"])
    assert re.search(r"\| chrF +\|.*\n.*\n\| 6\+6 +\| \d", output_of("depthplug table"))
    # The checkpoint records where the package lies, and nothing imports it from there.
    load = "import depthplug; depthplug.load('rezero/checkpoint_last.pt')"
    assert "needs --user-dir" in shell(f'! python -c "{load}" 2>&1')
    shell(f"""python -c "{load[:-1]}, user_dir='mine').translate(['Hund'], max_len_b=2)" """)
    splits = "--encoder-layers 1 --decoder-layers 1 --residual rezero --updates 1"
    assert "1+1" in shell(f"depthplug train data --user-dir mine {splits} --out trained")
    recipe = "residuals/translation data runs --scale smoke --set designs=rezero --runs rezero-1"
    shell(f"depthplug recipe {recipe} --user-dir mine")
    assert re.search(r"rezero .*\n.*chrF +\| \d", shell("depthplug table runs --metric chrf"))


def test_the_page_on_recurrent_depth(shell, corpus, data, text):
    for name, folder in ("raw", corpus), ("data", data), ("english", text):
        (shell.folder / name).symlink_to(folder)
    output_of = follow(shell, ["recurrence"])
    assert "1+6t0" in output_of("depthplug grid")
    assert "bits per byte" in output_of("depthplug score")
    assert re.search(r"LRT, 1 thought +\| \d.*\| 0.786", output_of("table runs/depth"))
    assert re.search(r"LRT, k = 1 +\| \d", output_of("table runs/thoughts"))
    assert re.search(r"lrt-1-L1 .*\| +256 \|", output_of("benchmarks/language_models.py"))
    assert len(re.findall(r"\| k = [012] +\| +[1-9]", output_of("benchmarks/thoughts.py"))) == 6


def test_the_page_on_published_models(shell, t5_small):
    output_of = follow(shell, ["published-models"])
    assert output_of("depthplug translate").startswith("Das Haus ist")
    assert output_of("depthplug.load") == "['La maison est petite.']\n"
    assert (shell.folder / "t5-small/model.safetensors").stat().st_size < 70e6


def test_the_page_on_a_teacher(shell, t5_small, corpus):
    write_lines(shell.folder / "text.en", lines_of(corpus / "train.en")[:100])
    output_of = follow(shell, ["teacher"])
    assert "against the teacher's translations" in output_of("--teacher")
    assert output_of("translate student").count("\n") == 1


def test_the_page_on_serving(shell, checkpoint):
    (shell.folder / "model").symlink_to(checkpoint)
    port = str(free_port())
    serve, ask = (one.replace("5000", port) for one in commands(PAGES["serve"]))
    serve = f"python -m {serve}"  # `depthplug` is a function, whose subshell would get the kill.
    ready = "until grep -q listening log; do kill -0 $!; sleep 0.05; done"
    assert "'translatedText'" in shell(
        f": > log; {serve} 2> log & trap 'kill $!' EXIT; {ready}; {ask}"
    )


def test_the_page_on_real_text(shell, t5_small):
    text = PAGES["real-text"].read_text("utf-8")
    shown = re.findall(r"```text\n(.*?)```", text, re.S)
    assert [one for one in map(shell, commands(PAGES["real-text"])) if one] == shown


def test_the_page_on_a_gpu(shell, corpus):
    """The bundle has one small library, and the others are this environment's."""
    with zipfile.ZipFile(wheel := shell.folder / "small-1-py3-none-any.whl", "w") as file:
        file.writestr(
            "small-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: small\nVersion: 1"
        )
        file.writestr("small-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        for name in "small-1.dist-info/RECORD", "small/__init__.py", "small/tests/test_it.py":
            file.writestr(name, "")
    write_lines(shell.folder / "wanted", ["--no-index", wheel.name])
    pack, start = commands(PAGES["gpu"])
    splits = (f"--{x} {shlex.quote(str(corpus / x))}" for x in ("train", "valid", "test"))
    shell(f"depthplug prepare -s de -t en --tokenizer moses --out bin {' '.join(splits)}")
    shell(f"{pack} --requirements wanted --data bin")
    printed = shell(f"{start} --stages iwslt15 text --rehearse")
    assert re.findall(r"== (\w+) passed", printed) == ["iwslt15", "text"]
    results = shell.folder / "results"
    assert len(json.loads((results / "iwslt15-grid.json").read_text())["cells"]) == 1
    assert json.loads((results / "text.json").read_text())["results"][0]["over CTranslate2"] > 0
    assert [one.name for one in results.glob("work/libraries-*/small/*")] == ["__init__.py"]
    stopped = shell(f"! {start} --stages plugin profile --rehearse --seconds 0.01")
    assert stopped.count("stopped after 0.01 seconds") == 2


def test_the_pages_on_retrofitting(shell, corpus):
    """A small random model stands in for the real one, in a folder of its name."""
    from tests.formats.huggingface.models import save

    (model := shell.folder / "google-t5/t5-small").mkdir(parents=True)
    tasks = {
        f"translation_en_to_{code}": {"prefix": f"translate English to {name}: "}
        for code, name in (("de", "German"), ("fr", "French"))
    }
    save("t5", model, corpus, num_layers=6, num_decoder_layers=6, task_specific_params=tasks)
    weights = load_file(model / "model.safetensors")
    for name, one in weights.items():  # Each stack gets a layer that it can spare.
        weights[name] = one * (re.search(r"\.block\.2\..*\.w?o\.", name) is None)
    save_file(weights, model / "model.safetensors", {"format": "pt"})
    (shell.folder / "raw").symlink_to(corpus)
    for lang in "en", "de":
        lines = lines_of(corpus / f"train.{lang}")
        write_lines(shell.folder / f"text.{lang}", lines[:30])
        write_lines(shell.folder / f"news.{lang}", lines[30:34])
        write_lines(shell.folder / f"help.{lang}", [f"<b>{one}</b>" for one in lines[30:32]])
    output_of = follow(shell, ["retrofit", "published"])
    assert re.search(r"\| default .*\| 2 of 2 ", output_of("--tags"))
    assert {"6+6", "6+4", "6+3", "5+4", "5+3"} == set(
        re.findall(r"\b\d\+\d\b", output_of("--out t5-flex"))
    )
    routes = json.loads((shell.folder / "t5-skip/model.json").read_text())["routes"]
    assert routes["encoder"][-1] == routes["decoder"][-1] == [1, 2, 4, 5, 6]
    assert (shell.folder / "t5-tuned/checkpoint_last.pt").is_file()
    assert (shell.folder / "frontier.png").is_file()
    assert re.search(r"fp32 +\| 4 of 4", output_of("benchmarks/faithfulness.py"))
    assert "CTranslate2 int8" in output_of("benchmarks/published.py")
    assert "following by beam and depth" in output_of("--plot serving.png")
    assert len(re.findall(r"\| +0 \| +0 \| +\d+ \|$", output_of("news.de --minutes"), re.M)) == 2
    for setting in "original", "fp32, 4 drafted at depth 3":
        assert re.search(rf"\| {setting} [^|]*(\|[^|]*){{3}}\| +1 ", output_of("retrofitted.py"))


def test_the_page_on_a_new_policy(shell, checkpoint, corpus):
    (shell.folder / "model").mkdir()
    (shell.folder / "model/checkpoint.pt").symlink_to(checkpoint)
    output_of = follow(shell, ["new-policy"])
    assert output_of("depthplug translate").count("\n") == 1
    lowest, _, highest = output_of("depthplug.load").splitlines()
    assert (lowest, highest) == ("0 {1}", "1 {3}")
    write_lines(shell.folder / "text", lines_of(corpus / "test.de")[:4])
    text = "--source text --reference text --max-len-b 3 --beam 1 --latency-lines 0 --out tuned"
    goal = "--user-dir mine --exit-policy margin --max-average-exit 3"
    assert "\nmargin " in shell(f"depthplug tune model/checkpoint.pt {text} {goal}")


def test_the_page_on_published_language_models(shell, corpus):
    """A small random model stands in for the real one, in a folder of its name."""
    from tests.formats.huggingface.models import save_language_model

    save_language_model("llama", shell.folder / "HuggingFaceTB/SmolLM2-135M-Instruct", corpus)
    write_lines(shell.folder / "news.en", lines_of(corpus / "train.en")[:200])
    output_of = follow(shell, ["published-language-models"])
    assert output_of("depthplug score smollm").endswith("with 3 layers\n")
    assert (shell.folder / "smollm-probes/decoder.png").is_file()


def test_what_comes_from_the_code_or_the_results_is_current(shell):
    (written := shell.folder / "docs/reference").mkdir(parents=True)
    for name in "speed", "published", "quality":
        page = re.sub(r"(-->\n)(\n?\|.*\n)+", r"\1", PAGES[name].read_text("utf-8"))
        assert "|---" not in page.replace(" ", "")  # No table is typed by hand.
        (written / f"{name}.md").write_text(page, "utf-8")
    follow(shell, ["development"])
    for name in "flags", "combinations", "speed", "published", "quality":
        assert PAGES[name].read_text("utf-8") == (written / f"{name}.md").read_text("utf-8")
    assert "|  |\n" not in PAGES["flags"].read_text("utf-8")  # Each has its meaning.


def test_the_readme_offline(shell):
    """`scripts/test.sh` is what runs this test. Others install it, and run the commands of T5."""
    elsewhere = [*commands(PAGES["published-models"]), *commands(PAGES["retrofit"])]
    quickstart, *examples = (
        command
        for command in commands(ROOT / "README.md")
        if not command.startswith(("scripts/test.sh", "scripts/setup.sh", "source ", "pip "))
        and command not in elsewhere
    )
    assert quickstart.startswith("scripts/quickstart.sh")
    # A few test lines are enough. Finding the folder `bin`, the script does not prepare it again.
    out = "runs/quickstart/generated"
    shell(
        f"depthplug fetch generated --out raw; sed -i '4,$d' raw/test.* raw/valid.*; mkdir -p {out}"
    )
    splits = "--train raw/train --valid raw/valid --test raw/test"
    shell(f"depthplug prepare -s de -t en {splits} --vocab-size 500 --out {out}/bin")
    first = shell("scripts/quickstart.sh runs/quickstart")
    assert first.startswith("Multi30k is not at hand")
    report = json.loads((shell.folder / out / "grid/grid.json").read_text())
    assert len(report["cells"]) == 36
    assert "GENERATED" in report["label"]
    assert f"{report['label']}: 3 sentences" in first

    again = shell("scripts/quickstart.sh runs/quickstart")
    assert "== Training" in first
    assert "== Training" not in again
    assert again.split("== The depth grid")[1] == first.split("== The depth grid")[1]

    shell(f"cp {out}/checkpoint.pt runs/quickstart/multi30k/")
    for command in examples:
        shell(command)


def test_links_lead_somewhere():
    for page in *ROOT.glob("*.md"), *PAGES.values():
        for name, part in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), (page, name)
            if part:
                titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
                assert part in {re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles}, page


def test_the_installed_command_finds_the_plugin():
    if not (BIN / "depthplug").exists():
        pytest.skip("depthplug is not installed")
    assert (
        run(BIN / "depthplug", "path").stdout
        == run(Path(sys.executable), "-m depthplug path").stdout
    )
