"""The shortcuts in `startup/` change nothing but the time that the tests take."""

import sys
from pathlib import Path

import pytest
from fairseq import options
from fairseq.dataclass import utils

from tests.helpers import LATENT, MULTILINGUAL, OURS, STOCK, TRAINING, arguments, run
from tests.startup import quick_hydra

REPORT = """
import logging, sys
def loaded():
    print([one in sys.modules for one in ("fairseq", "depthplug.compat")], logging.root.handlers)
loaded()
import depthplug
loaded()
from fairseq.tasks import TASK_REGISTRY
loaded()
print(input(), sys.argv[1:], __name__, sorted(TASK_REGISTRY))
sys.exit(7)
"""


def test_a_warm_start_is_as_a_cold_one(request, tmp_path):
    def outcome(*start):
        done = run(Path(sys.executable), *start, "word", stdin=b"in", check=False, cwd=tmp_path)
        return done.returncode, done.stdout

    (tmp_path / "report.py").write_text(REPORT)
    cold = outcome("report.py")
    assert cold[0] == 7
    request.getfixturevalue("warm")
    for start in ["report.py"], ["-m report"], ["-c", Path(REPORT)]:
        assert outcome(*start) == cold
    assert outcome("-c", Path("import sys; print('torch' in sys.modules)")) == (0, "True\n")


@pytest.mark.parametrize("flags", [STOCK, OURS, f"{MULTILINGUAL} {LATENT}"])
def test_the_quick_config_is_hydras(flags, monkeypatch):
    def config(*more):
        argv = arguments("data", TRAINING, flags, *more)
        parsed = options.parse_args_and_arch(options.get_training_parser(), argv)
        return utils.convert_namespace_to_omegaconf(parsed)

    config("--max-epoch 3 --adam-eps 0.5")  # It must leave no trace.
    quick = config()
    for name, original in quick_hydra.ORIGINALS.items():
        monkeypatch.setattr(utils, name, original)
    assert quick == config()
