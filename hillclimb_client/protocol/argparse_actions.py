"""An argparse action for options that take one value."""

from argparse import Action, ArgumentParser, Namespace
from typing import Any


class SingleValue(Action):
    """Refuses a second, different value, where argparse would drop the first in silence."""

    def __init__(self, *arguments: Any, advice: str = "Keep one.", **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._advice = advice

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option: str | None = None
    ) -> None:
        # Comparing with the default would miss a first value that equals it.
        first = vars(namespace).setdefault(f"_first_{self.dest}", values)
        if first != values:
            flag = self.option_strings[0]
            parser.error(f"{flag} takes one value, but got {first} and {values}. {self._advice}")
        setattr(namespace, self.dest, values)
