"""What turns examples into batches, for each decoder."""

from collections.abc import Sequence

from pyro_kacap.learning.examples import Example, TupleMaker
from pyro_kacap.learning.stage_pairs import PairMaker
from pyro_kacap.posterior import Posterior

_MAKERS: dict[str, type[TupleMaker]] = {"mc3": TupleMaker, "insertion": PairMaker}


def batch_maker(posterior: Posterior, corpus: Sequence[Example], unaided: float) -> TupleMaker:
    return _MAKERS[posterior.network.architecture.decoder](posterior, corpus, unaided)
