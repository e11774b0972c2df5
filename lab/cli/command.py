"""The command class of every `lab` command."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperOption

from lab.core.errors import InputError


class StrictCommand(TyperCommand):
    """Refuses a single-valued option that is given twice. By default, the parser would silently keep the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            _, _, parameters = self.make_parser(ctx).parse_args(args=list(args))
            for option, count in Counter(parameters).items():
                if count > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                    hint = " --installed tests all settings layers together." if "--settings" in option.opts else ""
                    raise InputError(f"{option.opts[0]} takes one value, but is given {count} times.{hint}")
        return super().parse_args(ctx, args)
