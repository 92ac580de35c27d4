"""The program that `process` runs: it answers requests until its input ends."""

import marshal
import os
import sys
from typing import Any


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not get among the answers.
    from jaxlib import xla_client

    hlo = getattr(xla_client, "hlo", None) or xla_client._xla
    options = hlo.HloPrintOptions()
    options.print_large_constants = True

    def answer(question: str | bytes) -> Any:
        if isinstance(question, str):
            return hlo.hlo_module_from_text(question).as_serialized_hlo_module_proto()
        return hlo.HloModule.from_serialized_hlo_module_proto(question).to_string(options)

    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        question = marshal.load(sys.stdin.buffer)
        try:
            answers.write(marshal.dumps((True, answer(question))))
        except Exception as error:
            answers.write(marshal.dumps((False, str(error))))
        answers.flush()


if __name__ == "__main__":
    _serve()
