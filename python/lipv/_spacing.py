"""Reads what a caller gives `Schedule.respace`."""

from . import _abi
from ._abi import Error
from ._arrays import NUMPY
from ._chain import Chain
from ._memory import Array
from ._options import choice, integer, signed

_USE_KEEP = "A list gives a count for each section; to keep these timesteps, use keep()"


def respace(chain: Chain, steps: int | str | Array, spacing: str, offset: int) -> Chain:
    constant = _abi.SPACING[choice("spacing", spacing, _abi.SPACING)]
    offset = signed("offset", offset)
    if isinstance(steps, str):
        return _by_text(chain, steps, constant, offset)

    counts = [integer("steps", count) for count in NUMPY.adopt("steps", steps).ravel().tolist()]
    text = ",".join(map(str, counts))
    if len(counts) < 2:
        return _by_text(chain, text, constant, offset)
    # Such a list is valid as counts too, but then keeps nothing of one end of the chain.
    if 0 in counts and sorted(set(counts)) in (counts, counts[::-1]):
        raise Error(
            f"steps rises from 0 or falls to it, as timesteps do. {_USE_KEEP}. If they are "
            f'counts, write them as the text "{text:.60}".'
        )
    try:
        return _by_text(chain, text, constant, offset)
    except Error as error:
        raise Error(f"{error}. {_USE_KEEP}.") from None


def _by_text(chain: Chain, text: str, spacing: int, offset: int) -> Chain:
    if spacing or offset:
        return chain.respaced("respace_n", integer("steps", text), spacing, offset)
    return chain.respaced("respace", text.replace("\0", "\\0").encode(errors="replace"))
