"""The network and the model of each decoder."""

from pyro_kacap.models.captioning import CaptionModel
from pyro_kacap.models.insertion import InsertionModel
from pyro_kacap.models.insertion_network import InsertionNetwork
from pyro_kacap.models.mc3 import MC3Model
from pyro_kacap.models.mc3_network import MC3Network
from pyro_kacap.models.network import Architecture, Network
from pyro_kacap.models.priors import BankPrior, Tempering, WordPrior

_CLASSES: dict[str, tuple[type[Network], type[CaptionModel]]] = {
    "mc3": (MC3Network, MC3Model),
    "insertion": (InsertionNetwork, InsertionModel),
}


def new_network(architecture: Architecture) -> Network:
    return _CLASSES[architecture.decoder][0](architecture)


def new_model(network: Network, banks: dict[str, BankPrior], words: WordPrior, tempering: Tempering) -> CaptionModel:
    return _CLASSES[network.architecture.decoder][1](network, banks, words, tempering)
