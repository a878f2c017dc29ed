"""The systems that the benchmarks time. Each runs in a process of its own, which is this file.

So each has its own threads, environment and peak memory, and imports only what it needs.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

Batch = list[list[str]]
Translate = Callable[[Batch, int, int, int], Batch]
"""From sources, a beam, the most decoder steps and a batch size to outputs without their end."""

# Threads that have slept may share one core at first, which costs a fast system most of a round.
_WAKING_SECONDS = 0.15
# MKL with and without packed weights, and oneDNN.
_CT2_BACK_ENDS = (
    ("CT2_USE_MKL=1", "CT2_PACKED_GEMM=1"),
    ("CT2_USE_MKL=1", "CT2_PACKED_GEMM=0"),
    ("CT2_USE_MKL=0",),
)
AVX2 = {
    **dict.fromkeys(("DEPTHPLUG_NATIVE", "ATEN_CPU_CAPABILITY"), "avx2"),
    **dict.fromkeys(("CT2_FORCE_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA"), "AVX2"),
}
CT2_TYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "int8": "int8"}


@dataclass(frozen=True, kw_only=True)
class System:
    """One way to decode.

    Attributes:
        library: "fairseq", "transformers", "CTranslate2" or "depthplug".
        model: the folder of an export, in the library's own format.
        replicas: CTranslate2 can split the threads and the batch among so many.
        environment: settings of the form NAME=VALUE.
        free: whether an output may end before the last step. A source then has its own end.
    """

    library: str
    precision: str
    encoder_depth: int
    decoder_depth: int
    model: str
    device: str
    threads: int
    shortlist: str | None = None
    replicas: int = 1
    environment: tuple[str, ...] = ()
    free: bool = False

    @property
    def name(self) -> str:
        return f"{self.library} {self.precision}{', shortlist' if self.shortlist else ''}"


def ctranslate2_variants(plain: System, batch: int) -> list[System]:
    """Each of its back ends, with each sensible use of the threads."""
    threads = plain.threads
    uses = {(threads, 1), (threads, threads) if batch >= threads else (1, 1)}
    return [
        replace(plain, environment=back_end, threads=count, replicas=replicas)
        for back_end in _CT2_BACK_ENDS
        for count, replicas in uses
    ]


class Worker:
    """A running system.

    Attributes:
        start: the seconds of its imports, and of loading the model and translating one token.
        imported: its resident bytes before it loaded the model.
    """

    def __init__(self, system: System) -> None:
        self._name = system.name
        self._process = subprocess.Popen(
            [sys.executable, __file__, json.dumps(asdict(system))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={
                **os.environ,
                "OMP_NUM_THREADS": str(system.threads // system.replicas),
                **dict(one.split("=") for one in system.environment),
            },
        )
        self.start = self._answer()
        self.imported = self.start.pop("imported")

    def run(self, batches: list[Batch], beam: int, size: int | None = None) -> dict[str, Any]:
        """Each batch's `outputs` and `seconds`, and the process's `peak` memory so far.

        With a `size`, a system parts each further in its own way, to run so many sentences at once.
        """
        print(json.dumps([batches, beam, size]), file=self._process.stdin, flush=True)
        return self._answer()

    def close(self) -> None:
        self._process.communicate()

    def _answer(self) -> dict[str, Any]:
        assert self._process.stdout is not None
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"{self._name} stopped with status {self._process.wait()}")
        return json.loads(line)


def steps_for(batch: Batch) -> int:
    """All systems write as many tokens as the longest source has, with its end of sentence."""
    return max(map(len, batch)) + 1


def _in_batches(one_batch: Callable[[Batch, int, int], Batch]) -> Translate:
    return lambda batch, beam, steps, size: [
        one
        for start in range(0, len(batch), size)
        for one in one_batch(batch[start : start + size], beam, steps)
    ]


def _fairseq(system: System) -> Callable[[], Translate]:
    import torch
    from fairseq.checkpoint_utils import load_model_ensemble_and_task
    from fairseq.data.data_utils import collate_tokens
    from fairseq.sequence_generator import SequenceGenerator

    def load() -> Translate:
        paths = [str(Path(system.model, "checkpoint.pt"))]
        (model,), config, task = load_model_ensemble_and_task(paths, {"data": system.model})
        model.to(system.device, getattr(torch, CT2_TYPES[system.precision]))
        model.prepare_for_inference_(config)
        source, target = task.source_dictionary, task.target_dictionary

        def translate(batch: Batch, beam: int, steps: int) -> Batch:
            rows = [torch.tensor([*map(source.index, one), source.eos()]) for one in batch]
            tokens = collate_tokens(rows, source.pad(), left_pad=True).to(system.device)
            inputs = {"src_tokens": tokens, "src_lengths": tokens.ne(source.pad()).sum(dim=1)}
            generator = SequenceGenerator([model], target, beam, 0, steps - 1, min_len=steps - 1)
            found = generator.generate([model], {"net_input": inputs})
            return [[target[one] for one in best[0]["tokens"].tolist()[:-1]] for best in found]

        return _in_batches(translate)

    return load


def _transformers(system: System) -> Callable[[], Translate]:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    def load() -> Translate:
        tokenizer = AutoTokenizer.from_pretrained(system.model)
        model = AutoModelForSeq2SeqLM.from_pretrained(system.model).to(system.device)
        special = set(tokenizer.all_special_tokens)

        def translate(batch: Batch, beam: int, steps: int) -> Batch:
            rows = {"input_ids": list(map(tokenizer.convert_tokens_to_ids, batch))}
            inputs = tokenizer.pad(rows, return_tensors="pt").to(system.device)
            rules = {"num_beams": beam, "max_new_tokens": steps, "early_stopping": beam > 1}
            found = map(tokenizer.convert_ids_to_tokens, model.generate(**inputs, **rules).tolist())
            return [[symbol for symbol in one if symbol not in special] for one in found]

        return _in_batches(translate)

    return load


def _ctranslate2(system: System) -> Callable[[], Translate]:
    sys.modules["torch"] = None  # type: ignore[assignment]  # Only its converters need that.
    import ctranslate2

    def load() -> Translate:
        device, _, index = system.device.partition(":")
        # The thread that loads it keeps a spare OpenMP team. With more such threads than cores,
        # libgomp sleeps at every barrier, which can take three quarters of the time at batch 1.
        # So the loading is left to a thread that ends.
        with ThreadPoolExecutor(1) as loader:
            translator = loader.submit(
                ctranslate2.Translator,
                system.model,
                device,
                device_index=int(index or 0),
                compute_type=CT2_TYPES[system.precision],
                inter_threads=system.replicas,
                intra_threads=system.threads // system.replicas,
            ).result()

        def translate(batch: Batch, beam: int, steps: int, size: int) -> Batch:
            found = translator.translate_batch(
                batch,
                beam_size=beam,
                min_decoding_length=1 if system.free else steps,
                max_decoding_length=steps,
                max_batch_size=min(size, -(-len(batch) // system.replicas)),
            )
            return [one.hypotheses[0][: None if system.free else -1] for one in found]

        return translate

    return load


def _depthplug(system: System) -> Callable[[], Translate]:
    import depthplug.translator.loading
    from depthplug.search.batch import search_all
    from depthplug.search.options import SearchOptions

    def load() -> Translate:
        translator = depthplug.load(system.model, device=system.device)
        plan = translator.plan(
            encoder_depth=system.encoder_depth,
            decoder_depth=system.decoder_depth,
            shortlist=system.shortlist,
        )
        source, target = plan.model.encoder.dictionary, plan.model.decoder.dictionary

        def translate(batch: Batch, beam: int, steps: int, size: int) -> Batch:
            end = [] if system.free else [source.eos()]
            tokens = [[*map(source.index, one), *end] for one in batch]
            options = SearchOptions(beam=beam, min_len=1 if system.free else steps - 1)
            found = search_all(plan, tokens, options, [steps - 1] * len(batch), size)
            return [[target.symbols[one] for one in best[0].tokens[:-1]] for best in found]

        return translate

    return load


LIBRARIES = {
    "fairseq": _fairseq,
    "transformers": _transformers,
    "CTranslate2": _ctranslate2,
    "depthplug": _depthplug,
}
"""Each imports its library, and gives what loads the model."""


def peak_bytes(field: str = "VmHWM", process: int | str = "self") -> int:
    """`getrusage` would count the memory of the process that started this one."""
    found = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{process}/status").read_text())
    assert found is not None
    return int(found[1]) * 1024


def serve(system: System) -> None:
    """Answer each JSON line of stdin. Outputs reach the host as lists, so a GPU has finished."""
    answers, sys.stdout = sys.stdout, sys.stderr
    started = time.perf_counter()
    load = LIBRARIES[system.library](system)
    imported, resident = time.perf_counter(), peak_bytes("VmRSS")
    translate = load()
    translate([["<unk>"]], 1, 2, 1)
    start = {"import": imported - started, "load": time.perf_counter() - imported}
    print(json.dumps({**start, "imported": resident}), file=answers, flush=True)
    for line in sys.stdin:
        (batches, beam, size), outputs, seconds = json.loads(line), [], []
        awake = time.perf_counter() + _WAKING_SECONDS
        while time.perf_counter() < awake:
            translate([["<unk>"]], 1, 2, 1)
        for batch in batches:
            started = time.perf_counter()
            steps = steps_for(batch) * (2 if system.free else 1)
            outputs += translate(batch, beam, steps, size or len(batch))
            seconds.append(time.perf_counter() - started)
        answer = {"outputs": outputs, "seconds": seconds, "peak": peak_bytes()}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(System(**json.loads(sys.argv[1])))
