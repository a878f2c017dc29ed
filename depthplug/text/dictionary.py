"""The symbols of one language with their indices, numbered as fairseq's `Dictionary` does."""

import re

from depthplug.base.errors import DepthplugError

SPECIAL_SYMBOLS = "<s>", "<pad>", "</s>", "<unk>"
_OVERWRITE = " #fairseq:overwrite"


class Dictionary:
    """It has the methods of fairseq's that decoding needs, so a model takes either."""

    def __init__(self, text: str = "", name: str = "the dictionary") -> None:
        """From the `text` of a file, which has a symbol and its count on each line."""
        self.symbols = list(SPECIAL_SYMBOLS)
        self.indices = {symbol: index for index, symbol in enumerate(self.symbols)}
        for line in (found[0].rstrip() for found in re.finditer(".*\n|.+", text)):
            symbol, space, count = line.removesuffix(_OVERWRITE).rpartition(" ")
            if not (space and count.removeprefix("-").isdecimal()):
                raise DepthplugError(f"{name} is not a fairseq dictionary: '{line}' has no count")
            if symbol in self.indices and not line.endswith(_OVERWRITE):
                raise DepthplugError(f"{name} is not a fairseq dictionary: it has '{symbol}' twice")
            self.indices[symbol] = len(self.symbols)
            self.symbols.append(symbol)

    def __len__(self) -> int:
        return len(self.symbols)

    def add_symbol(self, symbol: str) -> None:
        if self.indices.setdefault(symbol, len(self)) == len(self):
            self.symbols.append(symbol)

    def index(self, symbol: str) -> int:
        return self.indices.get(symbol, self.unk())

    def bos(self) -> int:
        return 0

    def pad(self) -> int:
        return 1

    def eos(self) -> int:
        return 2

    def unk(self) -> int:
        return 3
