"""The fits of `most-bridge demo`. Their goldens ship in the package, so that the demo works without R."""

from pathlib import Path

from most_bridge.cli.demonstration import EXAMPLES
from validation.catalogue import Case


class DemoCase(Case):
    @property
    def golden(self) -> Path:
        return next(example.golden for example in EXAMPLES if example.name == self.name)


CASES = [DemoCase(example.name, example.fit) for example in EXAMPLES]
